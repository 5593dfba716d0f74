import socket

from podpatch.core.network import ServicePort
from podpatch.node.service_ports import open_ports


def test_only_the_ports_that_take_a_connection_are_open_and_nothing_is_sent(monkeypatch):
    monkeypatch.setenv("NODE_IP", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        up, down = server.getsockname()[1], closed.getsockname()[1]
        working = [ServicePort("a/web", up), ServicePort("a/web", up, "127.0.0.1")]
        assert open_ports([ServicePort("a/db", down), *working, ServicePort("a/odd", 0)]) == set(working)
        with server.accept()[0] as connection:
            assert connection.recv(1) == b""
