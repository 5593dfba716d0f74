import pytest

from podpatch.cluster.agent import lock_client
from podpatch.cluster.agent.lock_client import LOCK_LEASE, LockClient
from podpatch.cluster.transport.api import connect_in_cluster, node_path
from podpatch.core.control_plane_lock import LockNeed
from tests.cluster.fake_api import DROP, FakeApi, failure
from tests.e2e.harness.shell import eventually


@pytest.fixture
def fake():
    with FakeApi() as fake:
        for node in "abc":
            fake.put(node_path(node), {})
        yield fake


@pytest.fixture
def agent(fake, tmp_path, monkeypatch):
    monkeypatch.setattr(lock_client, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(lock_client, "SETTLE_SECONDS", 0)
    (tmp_path / "token").write_text(fake.token)
    clients = []

    def start(node, need):
        clients.append(LockClient(node, lambda: connect_in_cluster(fake.url, tmp_path), lambda: None))
        clients[-1].update(need, api_reachable=True)
        return clients[-1]

    yield start
    for client in clients:
        client.stop()


def holder(fake):
    return fake.objects.get(LOCK_LEASE, {}).get("spec", {}).get("holderIdentity")


def until(condition):
    return eventually(condition, timeout=20, every=0.005)


def more_rounds(fake):
    seen = len(fake.requests)
    until(lambda: len(fake.requests) > seen + 12)


def test_nodes_that_ask_together_get_the_lock_in_turn(fake, agent):
    waiting = {node: agent(node, LockNeed.ACQUIRE) for node in "abc"}
    while waiting:
        until(lambda: any(it.view().granted for it in waiting.values()))
        more_rounds(fake)
        assert [node for node, it in waiting.items() if it.view().granted] == [holder(fake)]
        done = waiting.pop(holder(fake))
        done.update(LockNeed.RELEASE, api_reachable=True)
        assert not done.view().granted
    until(lambda: not holder(fake))


def test_the_lock_outlasts_its_holder_and_the_next_agent_there_releases_it(fake, agent):
    first = agent("a", LockNeed.ACQUIRE)
    until(lambda: first.view().granted)
    first.stop()
    other = agent("b", LockNeed.ACQUIRE)
    until(lambda: "waiting for a," in other.view().reason)
    successor = agent("a", LockNeed.KEEP)
    more_rounds(fake)
    # A failure may not have reached the rollout's Lease yet.
    successor.update(LockNeed.RELEASE, api_reachable=False)
    more_rounds(fake)
    assert holder(fake) == "a"
    successor.update(LockNeed.RELEASE, api_reachable=True)
    until(lambda: other.view().granted)


@pytest.mark.parametrize("deleted", [LOCK_LEASE, node_path("a")])
def test_a_dead_holder_keeps_the_lock_until_its_node_or_the_lease_is_deleted(fake, agent, deleted):
    fake.put(LOCK_LEASE, {"spec": {"holderIdentity": "a", "acquireTime": "2000-01-01T00:00:00.000000Z"}})
    other = agent("b", LockNeed.ACQUIRE)
    more_rounds(fake)
    assert (holder(fake), other.view().granted) == ("a", False)
    fake.remove(deleted)
    until(lambda: other.view().granted)


@pytest.mark.parametrize("answer", [DROP, failure(403, "no such right"), failure(500)])
def test_an_outage_neither_grants_the_lock_nor_frees_it(fake, agent, answer):
    first, other = agent("a", LockNeed.ACQUIRE), agent("b", LockNeed.KEEP)
    until(lambda: first.view().granted)
    fake.hooks.append(lambda request: answer)
    other.update(LockNeed.ACQUIRE, api_reachable=True)
    until(lambda: all("waiting for the control-plane lock: " in it.view().reason for it in (first, other)))
    fake.hooks.clear()
    until(lambda: first.view().granted and "waiting for a," in other.view().reason)


def test_a_lock_whose_grant_got_lost_is_still_released(fake, agent):
    def store_and_drop(request):
        if request.method == "POST":
            fake.put(LOCK_LEASE, request.body)
        return DROP if holder(fake) else None

    fake.hooks.append(store_and_drop)
    client = agent("a", LockNeed.ACQUIRE)
    until(lambda: holder(fake))
    client.update(LockNeed.RELEASE, api_reachable=True)
    fake.hooks.clear()
    until(lambda: not holder(fake))


def test_a_worker_never_reads_the_lease_and_an_idle_control_plane_node_once(fake, agent):
    agent("a", LockNeed.ABSENT)
    agent("b", LockNeed.RELEASE)
    until(lambda: fake.requests)
    agent("c", LockNeed.ACQUIRE)
    until(lambda: holder(fake))
    assert [it.method for it in fake.requests[:3]] == ["GET", "GET", "POST"]
