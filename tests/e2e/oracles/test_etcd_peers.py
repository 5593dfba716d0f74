"""What a real etcd's gauge of active peers and kubeadm's probes miss."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from podpatch.core.pod.etcd_quota import etcd_check
from podpatch.node.probes import run_check
from tests.e2e.harness.etcd import Members
from tests.e2e.harness.shell import eventually, throughout
from tests.patch.samples import control_plane

KEPT_ENTRIES = 5000  # what etcd keeps of its log after a snapshot, for members that lag
QUICK = ("--snapshot-count=100", "--unsafe-no-fsync")
LIVENESS_PROBE_OF_1_30 = "/health?exclude=NOSPACE&serializable=true"


@pytest.fixture
def members(tools, tmp_path):
    members = Members(tools, tmp_path, watched=2)
    yield members
    members.kill_all()


def test_a_member_that_joined_by_snapshot_sees_a_peer_hang_and_needs_a_leader(members):
    for number in (0, 1):
        members.start(number, *QUICK, size=2)
    eventually(lambda: members.request(0, "/health")[0] == 200)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: members.request(0, "/v3/kv/put", {"key": "YQ=="}), range(KEPT_ENTRIES + 300)))
    eventually(lambda: members.etcdctl("member", "add", "m2", f"--peer-urls={members.peers[2]}"), every=1)
    members.start(2, "--initial-cluster-state=existing", *QUICK)
    eventually(lambda: not members.status().problem, every=0.9)
    assert "applied snapshot" in members.log(2).read_text()
    throughout(5, lambda: not members.status().problem, every=0.9)

    follower = next(it for it in (0, 1) if "etcd_server_is_leader 0" in members.request(it, "/metrics")[1])
    own_id = re.search(r'etcd_server_id\{server_id="(\w+)"\}', members.request(follower, "/metrics")[1])[1]
    members.processes[follower].send_signal(signal.SIGSTOP)
    assert f"etcd member {own_id} is down" in eventually(lambda: members.status().problem, every=0.9)
    throughout(5, lambda: own_id in members.status().problem, every=0.9)

    check = etcd_check(control_plane("etcd", f"--listen-client-urls={members.clients[2]}"))
    assert run_check(check).works
    members.kill(1 - follower)
    eventually(lambda: "NO LEADER" in run_check(check).detail)
    assert not run_check(check).works
    assert members.request(2, LIVENESS_PROBE_OF_1_30)[0] == 200
