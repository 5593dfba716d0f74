"""The chart's pre-delete hook with real agents, and the install that follows it."""

import pytest

from podpatch.cluster.transport.api import DAEMONSET, NODES, PODS, REVISIONS
from podpatch.names import CONDITION, REPORT_ANNOTATION
from tests.runtime.world import STOCK
from tests.simulation.patches import CRASH, PROVIDERS, A, B


def run_hook(fleet, expect=0):
    fleet.api.merge(DAEMONSET, {"metadata": {"annotations": {"meta.helm.sh/release-name": "podpatch"}}})
    return fleet.podpatch("pre-delete", "--image=IMAGE", expect=expect)


def delete_all_but_the_lease(fleet):
    """As Helm does where the namespace is not the chart's."""
    fleet.daemonset.delete()
    for path in [path for path in fleet.api.objects if path.startswith((DAEMONSET, REVISIONS, PODS))]:
        fleet.api.remove(path)


@pytest.fixture(params=[delete_all_but_the_lease, lambda fleet: fleet.delete_namespace()], ids=["lease", "no lease"])
def helm_uninstall(fleet, request):
    def uninstall():
        run_hook(fleet)
        fleet.run(30)  # however long Helm takes, nothing comes back
        assert fleet.all_run(PROVIDERS)
        nodes = str([node for path, node in fleet.api.objects.items() if path.startswith(NODES)])
        assert (CONDITION in nodes, REPORT_ANNOTATION in nodes) == (False, False)
        request.param(fleet)

    return uninstall


def test_the_revert_keeps_to_the_budget_and_a_new_install_works(fleet, helm_uninstall):
    machines = fleet.with_nodes(5)
    fleet.roll_out(A, spread="0s", max_unavailable=2)
    fleet.most_changing = 0
    helm_uninstall()
    assert fleet.most_changing == 2
    assert [(it.manifest.read_bytes(), list(it.settings.state.iterdir())) for it in machines] == [(STOCK, [])] * 5
    fleet.apply(A)
    fleet.podpatch("status", "--wait=5m")
    assert fleet.all_run("A")


def test_a_pause_and_a_halt_last(fleet, helm_uninstall):
    fleet.with_nodes(3)
    fleet.roll_out(A, spread="0s")
    fleet.apply(CRASH)
    fleet.until(lambda: fleet.rollout(CRASH).phase == "Halted")
    fleet.podpatch("pause", "--all", "--reason=debugging")
    fleet.podpatch("pause", "node-3")
    helm_uninstall()

    fleet.apply(CRASH)
    fleet.run(90)
    assert "debugging" in fleet.podpatch("status", expect=1).stdout
    fleet.podpatch("resume", "--all")
    fleet.run(90)
    assert (fleet.rollout(CRASH).phase, len(fleet.starts_of("crash"))) == ("Halted", 1)
    fleet.apply(B)
    fleet.until(lambda: fleet.running == ["B", "B", PROVIDERS])


def test_an_unreachable_node_fails_the_hook_and_resume_calls_it_off(fleet):
    away = fleet.with_nodes(3)[0]
    fleet.roll_out(A, spread="0s")
    fleet.cut_off(away)
    assert "node-1: the node is unreachable" in run_hook(fleet, expect=1).stderr
    assert fleet.running == ["A", PROVIDERS, PROVIDERS]
    fleet.podpatch("resume", "--all")
    fleet.until(lambda: fleet.all_run("A"))
