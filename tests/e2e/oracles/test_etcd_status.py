"""What podpatch reads from a real etcd's metrics, where those are misleading."""

import json
import socket
import subprocess
from contextlib import ExitStack

import pytest

from podpatch.core.pod.checks import ProbeTarget
from podpatch.core.pod.etcd_status import REMOVED_SECONDS
from podpatch.node import boot
from podpatch.node.control_plane import probe_etcd
from tests.e2e.harness.shell import eventually, run, throughout


class Members:
    """Three on loopback. podpatch watches the first."""

    def __init__(self, tools, folder):
        self._tools, self._folder = tools, folder
        with ExitStack() as stack:
            ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(6)]
        self._metrics = ProbeTarget("metrics", "127.0.0.1", ports[0], "/metrics")
        urls = [f"http://127.0.0.1:{port}" for port in ports]
        self._clients, self._peers = urls[:3], urls[3:]
        self.processes, self._status = {}, None

    def start(self, number):
        client, peer = self._clients[number], self._peers[number]
        self.processes[number] = subprocess.Popen(
            [
                *(self._tools.path("etcd"), f"--name=m{number}", f"--data-dir={self._folder}/{number}"),
                *(f"--listen-client-urls={client}", f"--advertise-client-urls={client}"),
                *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
                "--initial-cluster=" + ",".join(f"m{it}={url}" for it, url in enumerate(self._peers)),
            ],
            stderr=subprocess.DEVNULL,
        )

    def kill(self, number):
        self.processes[number].kill()
        self.processes.pop(number).wait()

    def etcdctl(self, *arguments):
        return run(self._tools.path("etcdctl"), f"--endpoints={self._clients[0]}", *arguments).stdout

    def status(self):
        self._status = probe_etcd(self._metrics, self._status)
        return self._status


@pytest.fixture
def members(tools, tmp_path):
    members = Members(tools, tmp_path)
    yield members
    for number in list(members.processes):
        members.kill(number)


def test_a_member_that_was_never_seen_is_down_and_a_removed_one_is_not(members, monkeypatch):
    def is_confirmed_down():
        status = members.status()
        assert status.problem, "all members seemed to be up"
        return status.lasting and status

    members.start(0)
    members.start(1)
    throughout(2, lambda: members.status().problem)
    status = eventually(is_confirmed_down)
    listed = json.loads(members.etcdctl("member", "list", "--write-out=json"))["members"]
    (absent,) = (f"{it['ID']:x}" for it in listed if it["name"] == "m2")
    assert (status.problem, status.members) == (f"etcd member {absent} is down", 3)

    members.start(2)
    eventually(lambda: not members.status().problem)
    members.kill(2)
    eventually(lambda: absent in members.status().problem)
    eventually(lambda: members.etcdctl("member", "remove", absent), every=1)

    # etcd probes a member that is down every 5 s.
    probes = members.status().disconnected[absent].probes
    throughout(7, lambda: members.status().disconnected[absent].probes == probes, every=0.5)
    later = boot.uptime() + REMOVED_SECONDS
    monkeypatch.setattr(boot, "uptime", lambda: later)
    status = members.status()
    assert (status.problem, status.members) == ("", 2)
