"""The operator's commands on nodes that run etcd or an API server."""

import pytest

from podpatch.cluster.agent.lock_client import LOCK_LEASE
from podpatch.cluster.transport.api import COMMAND_RETRIES, LEASE, NODES
from podpatch.core.report import State
from tests.cli.test_uninstall import CLEAN, agents_answer, revert_pods_end
from tests.cluster.fake_api import DROP
from tests.cluster.fake_fleet import fleet_fixture, report_of  # noqa: F401

ETCD = report_of(pod="etcd", one_node_at_a_time=True)


@pytest.fixture
def without_agents(fleet):
    for name in ("cp-1", "cp-2", "cp-3"):
        fleet.node(name, ETCD, agent=None)
    fleet.put(LOCK_LEASE, {"spec": {"holderIdentity": "cp-2"}})
    return fleet


def test_revert_pods_begin_with_the_holder_of_the_lock(without_agents):
    specs = revert_pods_end(without_agents, {"phase": "Succeeded"})
    assert without_agents.podpatch("uninstall", "--yes").exit_code == 0
    assert [it["nodeName"] for it in specs] == ["cp-2", "cp-1", "cp-3"]
    assert LOCK_LEASE not in without_agents.objects


@pytest.mark.parametrize(("options", "nodes"), [((), ["cp-2"]), (("--force",), ["cp-2", "cp-1", "cp-3"])])
def test_a_revert_pod_that_fails_stops_the_others_unless_it_is_forced(without_agents, options, nodes):
    specs = revert_pods_end(without_agents, {"phase": "Failed"})
    assert without_agents.podpatch("uninstall", "--yes", *options).exit_code == 1
    assert [it["nodeName"] for it in specs] == nodes


def test_no_revert_pod_runs_while_a_control_plane_node_is_unreachable(without_agents):
    without_agents.node("cp-3", ETCD, agent=None, kubelet="Unknown")
    specs = revert_pods_end(without_agents, {"phase": "Succeeded"})
    result = without_agents.podpatch("uninstall", "--yes")
    assert (result.exit_code, specs) == (1, [])
    assert "cp-1: left patched, since etcd or the API server on cp-3 may be down" in result.stdout


def test_uninstall_outlasts_the_restart_of_the_api_server_that_it_has_just_ordered(fleet):
    fleet.node("a", ETCD)
    outage = [DROP] * 3 * (1 + COMMAND_RETRIES)
    fleet.hooks.append(lambda request: request.path == NODES and LEASE in fleet.objects and outage and outage.pop())
    agents_answer(fleet, a=CLEAN)
    assert (fleet.podpatch("uninstall", "--yes").exit_code, outage) == (0, [])


def test_describe_shows_what_a_restart_costs(fleet):
    fleet.node("a", report_of(State.APPLYING, pod="etcd", warning="etcd has a single member"))
    assert "etcd has a single member" in fleet.podpatch("describe", "a").stdout
