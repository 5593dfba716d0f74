"""What podpatch reads from a real etcd's metrics, where those are misleading."""

import json

import pytest

from podpatch.core.pod.etcd_status import REMOVED_SECONDS
from podpatch.node import boot
from tests.e2e.harness.etcd import Members
from tests.e2e.harness.shell import eventually, throughout


@pytest.fixture
def members(tools, tmp_path):
    members = Members(tools, tmp_path)
    yield members
    members.kill_all()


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
