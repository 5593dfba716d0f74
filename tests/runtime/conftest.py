import pytest

from podpatch.core.cluster_view import ClusterView, Switch
from tests.runtime.world import FASTER, World


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = World(tmp_path, monkeypatch)
    yield world
    world.stop_agent()


@pytest.fixture
def patched(world):
    assert world.settle(FASTER) == "patched"
    return world


@pytest.fixture
def node(world):
    """The same world in a cluster, where changes wait for `approve` or `grant`."""
    world.cluster = ClusterView(
        labels={"pool": "web"}, switch=Switch.RUN, api_reachable=True, approvals={}, retries="0"
    )
    return world
