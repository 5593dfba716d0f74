"""A real etcd cluster on loopback, with no kubelet."""

import http.client
import json
import socket
import subprocess
from contextlib import ExitStack, closing

from podpatch.core.pod.checks import ProbeTarget
from podpatch.node.control_plane import probe_etcd
from tests.e2e.harness.shell import run


class Members:
    """Up to three. podpatch watches the one with the number `watched`."""

    def __init__(self, tools, folder, watched=0):
        self._tools, self._folder = tools, folder
        with ExitStack() as stack:
            ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(6)]
        self._ports, self._metrics = ports, ProbeTarget("metrics", "127.0.0.1", ports[watched], "/metrics")
        urls = [f"http://127.0.0.1:{port}" for port in ports]
        self.clients, self.peers = urls[:3], urls[3:]
        self.processes, self._status = {}, None

    def start(self, number, *flags, size=3):
        client, peer = self.clients[number], self.peers[number]
        with self.log(number).open("a") as log:
            self.processes[number] = subprocess.Popen(
                [
                    *(self._tools.path("etcd"), f"--name=m{number}", f"--data-dir={self._folder}/{number}"),
                    *(f"--listen-client-urls={client}", f"--advertise-client-urls={client}"),
                    *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
                    "--initial-cluster=" + ",".join(f"m{it}={url}" for it, url in enumerate(self.peers[:size])),
                    *flags,
                ],
                stderr=log,
            )

    def log(self, number):
        return self._folder / f"{number}.log"

    def kill(self, number):
        self.processes[number].kill()
        self.processes.pop(number).wait()

    def kill_all(self):
        for number in list(self.processes):
            self.kill(number)

    def etcdctl(self, *arguments):
        return run(self._tools.path("etcdctl"), f"--endpoints={self.clients[0]}", *arguments).stdout

    def request(self, number, path, body=None):
        """The status and the text of a GET, or of a POST if there is a body."""
        with closing(http.client.HTTPConnection("127.0.0.1", self._ports[number], timeout=20)) as connection:
            connection.request("POST" if body else "GET", path, body and json.dumps(body))
            response = connection.getresponse()
            return response.status, response.read().decode()

    def status(self):
        self._status = probe_etcd(self._metrics, self._status)
        return self._status
