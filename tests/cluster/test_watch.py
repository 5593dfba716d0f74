"""Answers to reads, to writes and from the watch arrive in any order."""

import pytest

from podpatch.cluster.agent.watch import ObjectWatch
from podpatch.cluster.transport.api import NODES, connect_in_cluster
from tests.cluster.fake_api import Answer, FakeApi

NODE = f"{NODES}/a"


def at(version):
    return {"metadata": {"resourceVersion": str(version)}}


@pytest.fixture
def fake():
    with FakeApi() as fake:
        fake.put(NODE, {})
        yield fake


@pytest.fixture
def seen():
    return []


@pytest.fixture
def watched(fake, seen, tmp_path):
    def changed(node, read_at):
        seen.append(node and int(node["metadata"]["resourceVersion"]))

    with connect_in_cluster(fake.url, fake.service_account(tmp_path)) as api:
        yield ObjectWatch(api, NODES, "a", changed=changed, answered=lambda failure: None)


def test_watch_that_lags_behind_our_own_write_is_ignored(watched, seen):
    watched.offer(at(10))
    watched.offer(at(9))
    watched.offer(at(9), deleted=True)
    watched.offer(at(11), deleted=True)
    assert seen == [10, None]


def test_slow_read_does_not_undo_what_the_watch_said_meanwhile(fake, watched, seen):
    fake.hooks.append(lambda request: watched.offer(at(10)) or Answer(200, at(9)))
    watched.read()
    assert seen[-1] == 10


def test_read_is_believed_after_etcd_was_restored(watched, seen):
    watched.offer(at(1000))
    watched.read()
    watched.offer(at(2))
    assert seen == [1000, 1, 2]
