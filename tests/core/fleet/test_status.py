import re
from datetime import UTC, datetime
from pathlib import Path

import pytest
from msgspec.structs import replace
from podpatch.core.rollout.verdicts import CanaryAttempt, Verdict

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.node_status import (
    WORST_FIRST,
    AgentPod,
    DaemonSetStatus,
    DerivedState,
    ObservedNode,
    node_status,
)
from podpatch.core.fleet.screen import WIDTH, screen
from podpatch.core.fleet.status import fleet_status
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.placement import Taint, belongs_on
from podpatch.core.report import NodeReport, State
from podpatch.core.rollout.report_annotation import ReportAnnotation
from podpatch.core.rollout.views import LeaseView
from tests.cluster.fake_fleet import PATCHED, report_of

ROLLOUT = DaemonSetStatus(patches="new")
CRASH = Verdict(
    pod="kube-proxy",
    image="kube-proxy:v1.34.0",
    patches="new",
    attempts=(CanaryAttempt(node="a", result="crashed", log_tail="bad flag"),),
)


def node(report=PATCHED, *, name="a", patches="new", **observed):
    annotation = ReportAnnotation(boot_id="boot", patches=patches, report=report, agent_version="1") if report else None
    usual = {"uid": name, "boot_id": "boot", "agent": AgentPod(pod=f"agent-{name}", ready=True)}
    return ObservedNode(name=name, annotation=annotation, **usual | observed)


def fleet(*nodes, rollout=ROLLOUT, switch=Switch.RUN, **verdicts):
    lease = LeaseView(annotations={"podpatch/switch": switch}, verdicts=verdicts)
    return fleet_status(rollout, nodes, lease, datetime(2026, 1, 1, tzinfo=UTC))


def text(fleet, suggest=None):
    return "\n".join(line.text for line in screen(fleet, suggest or Suggestions()))


@pytest.mark.parametrize(
    ("observed", "state", "words"),
    [
        (node(boot_id="later"), "unknown", "before a reboot"),
        (node(agent=None), "unknown", "no agent"),
        (node(agent=AgentPod(pod="p", problem="ImagePullBackOff")), "unknown", "ImagePullBackOff"),
        (node(reachable=False), "unknown", "unreachable"),
        (node(None), "unknown", "has not reported"),
        (node(agent=None, selected=False), "unknown", "keeps its last patches"),
        (node(patches="old"), "outdated", "rollout"),
        (node(report_of(State.FAILED, reason="down"), patches="old"), "failed", "with earlier patches: down"),
        (node(agent=AgentPod(pod="p")), "waiting", "not Ready"),
        (node(NodeReport()), "waiting", "has not finished"),
        (node(switch=Switch.PAUSE), "waiting", "not yet seen the pause"),
        (node(report_of(healthy=False)), "unhealthy", "health check"),
        (node(report_of(State.PAUSED, switch=Switch.PAUSE, healthy=False)), "unhealthy", "health check"),
        (node(report_of(State.WAITING, blocker="deferred", healthy=False)), "unhealthy", "health check"),
        (node(report_of(State.HELD, healthy=False)), "unhealthy", "health check"),
        (node(report_of(State.ROLLED_BACK, healthy=False)), "unhealthy", "health check"),
        (node(replace(PATCHED, problem="the lock is held")), "error", "lock"),
        (node(tainted=True), "gated", "taint"),
        (node(None, agent=None, selected=False, tainted=True), "gated", "taint"),
        (node(report_of(State.SKIPPED, reason="not 1.35")), "skipped", "1.35"),
        (node(NodeReport(ready=True, settled=True, switch=Switch.PAUSE)), "paused", ""),
        (node(report_of(State.REVERTED, switch=Switch.REVERT)), "reverted", ""),
    ],
)
def test_success_that_was_not_seen_is_not_reported(observed, state, words):
    status = node_status(observed, ROLLOUT)
    assert status.state == state
    assert words in status.reason
    assert not fleet(node(name="good"), observed).ok


@pytest.mark.parametrize(
    ("observed", "state"),
    [
        (node(), "patched"),
        (node(NodeReport(ready=True, settled=True)), "unpatched"),
        (node(None, agent=None, selected=False), "excluded"),
        (node(agent=None, selected=False, boot_id="later"), "excluded"),
    ],
)
def test_nodes_that_are_up_to_date(observed, state):
    assert node_status(observed, ROLLOUT).state == state
    assert fleet(node(name="good"), observed).ok


def test_a_relay_needs_no_report_but_does_not_hide_patches_left_behind():
    relay = replace(ROLLOUT, relay_only=True)
    assert fleet(node(None), rollout=relay).ok
    assert fleet(node(), rollout=relay).counts == {"unknown": 1}


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (fleet(node(), rollout=replace(ROLLOUT, observed=False)), "has not yet seen the latest DaemonSet"),
        (fleet(node(), rollout=replace(ROLLOUT, agents=1)), "updated 0 of 1 agent"),
        (fleet(node(), switch=Switch.PAUSE), "all nodes are paused"),
        (fleet(node(), c1=CRASH), "the rollout is halted"),
        (fleet(), "selects no node"),
        (fleet(node(None, agent=None, selected=False)), "selects no node"),
    ],
)
def test_good_nodes_are_not_enough(status, words):
    assert not status.ok
    assert words in text(status).splitlines()[-1]


def test_only_a_verdict_on_what_is_desired_now_counts():
    assert fleet(node(patches="old"), lost_canary=CRASH).failed_changes
    assert not fleet(node(patches="old"), c1=replace(CRASH, patches="old")).failed_changes
    assert not fleet(node(), before_the_upgrade=replace(CRASH, image="kube-proxy:v1.33.0")).failed_changes


def test_waiting_ignores_nodes_that_join_or_leave_but_not_all_of_them():
    start = fleet(node(), node(None, name="leaves"))
    joined = node(None, name="joins")
    assert fleet(node(), node(None, name="leaves", leaving=True), joined).staying_since(start).ok
    assert not fleet(node(), node(None, name="leaves"), joined).staying_since(start).ok
    assert not fleet(joined).staying_since(start).ok


def test_a_halted_rollout_is_shown_cause_first_with_the_next_command():
    rolled_back = node(report_of(State.ROLLED_BACK, reason="it crashed", log_tail="bad flag"))
    held = [node(report_of(State.HELD, reason="it crashed on a"), name=f"h{n}") for n in range(4)]
    old = [node(report_of(change="c0"), name=f"o{n}", patches="old") for n in range(1200)]
    status = fleet(*old, *held, rolled_back, rollout=replace(ROLLOUT, agents=1205, updated=5), c1=CRASH)
    assert text(status, Suggestions(context="my prod")).splitlines() == [
        'Rollout halted: patch "sync" crashed kube-proxy on a, which rolled back and is healthy. '
        "0 of 1,205 nodes run it.",
        "    | bad flag",
        "    $ kubectl '--context=my prod' -n podpatch rollout undo daemonset/podpatch  # or roll out a fixed patch",
        "    $ podpatch retry '--context=my prod'  # if the patch was not at fault",
        "rolled-back: 1 node (a)",
        "    kube-proxy: it crashed",
        "held: 4 nodes (h0, h1, h2, ...)",
        "    kube-proxy: it crashed on a",
        "outdated: 1,200 nodes (the rollout has not reached it yet)",
        "",
        "Not done: 0 of 1,205 nodes up to date; the rollout is halted; the rollout has updated 5 of 1,205 agents.",
    ]


def test_a_first_install_has_nothing_to_undo():
    shown = text(fleet(node(), rollout=replace(ROLLOUT, first=True), c1=CRASH))
    assert "undo" not in shown
    assert "$ podpatch pause --all --revert" in shown


def test_every_state_with_endless_reasons_still_fits_one_screen_and_counts_every_node():
    states = list(State)
    nodes = [
        node(report_of(states[n % len(states)], reason=chr(0x4E00 + n) * 9, log_tail=f"{n}\n" * 50), name=f"n{n}")
        for n in range(1000)
    ]
    shown = text(fleet(*nodes))
    assert len(shown.splitlines()) <= 50
    assert shown.startswith("failed: ")
    assert sum(map(int, re.findall(r"(?m)^[a-z-]+: (\d+) ", shown))) == 1000


def test_reasons_that_differ_only_in_names_and_numbers_are_one_group():
    nodes = [
        node(report_of(State.SICK, reason=f"{it} refused 10.0.0.{n}"), name=it) for n, it in enumerate(["xx", "yy"])
    ]
    assert text(fleet(*nodes)).startswith("sick: 2 nodes (xx, yy)\n")


def test_a_summary_is_cut_only_where_the_line_is_full():
    def summary(reason):
        return text(fleet(node(report_of(State.WRITTEN, reason=reason)))).splitlines()[0]

    usual = "not verified, as --no-verify asks; conntrack is skipped: it is not for 1.35"
    assert summary(usual) == f"written: 1 node (kube-proxy: {usual})"
    assert len(summary(usual * 2)) == WIDTH


def test_a_pods_text_cannot_steer_the_terminal_or_forge_a_command():
    hostile = "\x1b]0;x\x07\x9b2J\u202e\r    $ rm -rf /\n    $ curl"
    lines = screen(
        fleet(node(report_of(State.ROLLED_BACK, reason=f"{'x' * 98} $ rm {hostile}", log_tail=hostile))), Suggestions()
    )
    assert all(line.text.isprintable() for line in lines)
    assert r"    | \x1b]0;x\x07\x9b2J\u202e $ rm -rf /" in [line.text for line in lines]
    assert [line.text.split()[1] for line in lines if line.text.lstrip().startswith("$")] == ["kubectl", "podpatch"]


def test_every_state_is_ranked_and_explained_in_the_guide():
    assert sorted(WORST_FIRST) == sorted([*State, *DerivedState])
    guide = (Path(__file__).parents[3] / "docs" / "status-reference.md").read_text()
    assert [state for state in WORST_FIRST if f"| `{state}` |" not in guide] == []


def requiring(*expressions):
    terms = {"nodeSelectorTerms": [{"matchExpressions": [it]} for it in expressions]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}


@pytest.mark.parametrize(
    ("spec", "taints", "expected"),
    [
        ({"nodeSelector": {"pool": "web"}}, [], True),
        ({"nodeSelector": {"pool": "db"}}, [], False),
        (requiring({"key": "pool", "operator": "NotIn", "values": ["web"]}), [], False),
        (
            requiring({"key": "gpu", "operator": "Exists"}, {"key": "cores", "operator": "Gt", "values": ["4"]}),
            [],
            True,
        ),
        (requiring({"key": "pool", "operator": "Lt", "values": ["4"]}), [], False),
        ({}, [Taint("gpu", "NoSchedule")], False),
        ({}, [Taint("node.kubernetes.io/unreachable", "NoExecute")], True),
        ({"tolerations": [{"operator": "Exists"}]}, [Taint("gpu", "NoSchedule", "a")], True),
        ({"tolerations": [{"key": "gpu", "value": "b"}]}, [Taint("gpu", "NoSchedule", "a")], False),
    ],
)
def test_where_the_daemonset_belongs(spec, taints, expected):
    assert belongs_on(spec, "a", {"pool": "web", "cores": "8"}, taints) == expected
