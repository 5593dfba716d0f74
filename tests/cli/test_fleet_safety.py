"""What the operator's commands do on clusters that differ from the default: Autopilot, other taints."""

import copy
import json

import pytest

from podpatch.cluster.transport.api import DAEMONSET, LEASE, NODES, node_path
from podpatch.core.cluster_view import Switch
from podpatch.core.report import State
from podpatch.core.rollout.stops import read_stops
from tests.cli.test_uninstall import CLEAN, agents_answer, revert_pods_end
from tests.cluster.fake_api import failure
from tests.cluster.fake_fleet import (
    IMAGE,
    TAINT,
    fleet_fixture,  # noqa: F401
    report_of,
)

CUSTOM = {"key": "example.com/podpatch", "effect": "NoSchedule"}
REFUSED = report_of(State.REFUSED, switch=Switch.UNINSTALL, reason="it would drop --encryption-provider-config")


def edit_pod_spec(fleet, edit):
    daemonset = copy.deepcopy(fleet.objects[DAEMONSET])
    edit(daemonset["spec"]["template"]["spec"])
    fleet.put(DAEMONSET, daemonset)


def use_custom_taint(fleet):
    edit_pod_spec(fleet, lambda spec: spec["containers"][0]["args"].extend(["--startup-taint", CUSTOM["key"]]))


def first_node(fleet):
    return json.loads(fleet.podpatch("status", "-o", "json").stdout)["nodes"][0]


def test_running_and_desired_patches_are_shown_apart(fleet):
    fleet.node("a", report_of(State.PAUSED, patches=("earlier",), desired_patches=("sync",)))
    pod = first_node(fleet)["pods"][0]
    assert (pod["patches"], pod["desiredPatches"]) == (["earlier"], ["sync"])


@pytest.mark.parametrize("agent", [None, "CreateContainerError"])
def test_an_autopilot_node_is_excluded_even_if_the_daemonset_selects_it(fleet, agent):
    edit_pod_spec(fleet, lambda spec: spec.pop("affinity", None))
    fleet.node("a")
    fleet.node("auto", None, agent=agent, labels={"cloud.google.com/autopilot-managed-node": "true"})
    result = fleet.podpatch("status", "-o", "json")
    assert (result.exit_code, json.loads(result.stdout)["counts"]) == (0, {"patched": 1, "excluded": 1})


def test_status_ungate_and_uninstall_use_the_daemonsets_taint(fleet):
    use_custom_taint(fleet)
    fleet.node("a", taints=[CUSTOM])
    fleet.node("b", taints=[CUSTOM])
    assert first_node(fleet)["state"] == "gated"
    assert fleet.podpatch("ungate", "a").stdout == "a ungated\n"
    agents_answer(fleet, a=CLEAN, b=CLEAN)
    assert CUSTOM["key"] in fleet.podpatch("uninstall", "--yes").stderr
    assert [fleet.objects[node_path(it)]["spec"].get("taints") for it in "ab"] == [None, None]


@pytest.mark.parametrize("command", ["ungate", f"uninstall --yes --image {IMAGE}"])
def test_the_taint_can_be_named_when_the_daemonset_is_gone(fleet, command):
    fleet.remove(DAEMONSET)
    fleet.node("a", None, agent=None, taints=[CUSTOM])
    assert fleet.podpatch(*command.split(), "--startup-taint", f"{CUSTOM['key']}=true:NoSchedule").exit_code == 0
    assert "taints" not in fleet.objects[node_path("a")]["spec"]


def test_ungate_needs_no_right_to_read_the_daemonset(fleet):
    fleet.node("a", taints=[TAINT])
    fleet.hooks.append(lambda request: not request.path.startswith(NODES) and failure(403, "forbidden"))
    assert fleet.podpatch("ungate").stdout == "a ungated\n"


def test_force_is_recorded_for_one_revert_only(fleet):
    fleet.node("a")
    assert (fleet.podpatch("pause", "a", "--force").exit_code, fleet.writes()) == (2, [])
    fleet.podpatch("pause", "a", "--revert", "--force")
    assert read_stops(fleet.annotations(node_path("a"))).is_forced
    fleet.podpatch("pause", "a", "--revert")
    assert not read_stops(fleet.annotations(node_path("a"))).is_forced


def test_uninstall_stops_at_a_refused_revert_and_keeps_the_agents_until_it_is_forced(fleet):
    fleet.node("a", REFUSED)
    result = fleet.podpatch("uninstall", "--yes")
    assert (result.exit_code, DAEMONSET in fleet.objects) == (2, True)
    assert "--encryption-provider-config" in result.stderr
    assert not read_stops(fleet.annotations(LEASE)).is_forced

    agents_answer(fleet, a=CLEAN)
    forced = []
    fleet.hooks.append(lambda it: it.method == "DELETE" and not forced and forced.append(fleet.annotations(LEASE)))
    assert fleet.podpatch("uninstall", "--yes", "--force").exit_code == 0
    assert read_stops(forced[0]).is_forced


@pytest.mark.parametrize("force", [False, True])
def test_revert_pods_act_as_the_daemonset_and_force_only_when_asked(fleet, force):
    fleet.node("a", agent="CrashLoopBackOff")
    specs = revert_pods_end(fleet, {"phase": "Succeeded"})
    assert fleet.podpatch("uninstall", "--yes", *["--force"] * force).exit_code == 0
    environment = {it["name"]: it["value"] for it in specs[0]["containers"][0]["env"]}
    assert environment == {"PODPATCH_OWNER": "daemonset"} | ({"PODPATCH_FORCE": "1"} if force else {})
