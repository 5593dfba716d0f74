import re
from datetime import UTC, datetime
from pathlib import Path

import pytest
from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.node_status import (
    WORST_FIRST,
    AgentPod,
    DaemonSetStatus,
    DerivedState,
    ObservedNode,
)
from podpatch.core.fleet.rollout import rollout_view
from podpatch.core.fleet.screen import WIDTH, screen
from podpatch.core.fleet.status import fleet_status
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.placement import Taint, belongs_on
from podpatch.core.report import NodeReport, State
from podpatch.core.rollout.ledger import (
    Ledger,
    Phase,
    Rollout,
    write_ledger,
)
from podpatch.core.rollout.report_annotation import ReportAnnotation
from podpatch.core.rollout.revisions import revision_of
from podpatch.core.rollout.stops import Stops
from podpatch.core.rollout.strategy import Strategy
from tests.cluster.fake_fleet import (
    BACK,
    COMPLETED,
    DIGEST,
    EARLIER,
    PATCHED,
    SOURCES,
    failure_on,
    halted,
    report_of,
    sync,
)

DAEMONSET = DaemonSetStatus()
CRASH = halted(failure_on("a", log_tail="bad flag"))
REVISIONS = (revision_of(1, sync("5s"), Strategy()), revision_of(2, SOURCES, Strategy()))
EMPTY = NodeReport(ready=True, settled=True, target=DIGEST)


def node(report=PATCHED, *, name="a", desired=DIGEST, **observed):
    annotation = ReportAnnotation(boot_id="boot", desired=desired, report=report) if report else None
    usual = {"uid": name, "boot_id": "boot", "agent": AgentPod(pod=f"agent-{name}", ready=True)}
    return ObservedNode(name=name, annotation=annotation, **usual | observed)


def fleet(*nodes, daemonset=DAEMONSET, switch=Switch.RUN, rollouts=()):
    lease = {"podpatch/switch": switch, "podpatch/ledger": write_ledger(Ledger(rollouts=rollouts))}
    return fleet_status(
        daemonset, rollout_view(lease, REVISIONS, REVISIONS[-1], datetime(2026, 1, 1, tzinfo=UTC)), nodes
    )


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
        (node(report_of(target=EARLIER), desired=EARLIER), "outdated", "not yet reported on revision 2"),
        (
            node(report_of(State.FAILED, reason="down", target=EARLIER), desired=EARLIER),
            "failed",
            "with revision 1: down",
        ),
        (node(agent=AgentPod(pod="p")), "waiting", "not Ready"),
        (node(NodeReport(target=DIGEST)), "waiting", "has not finished"),
        (node(stops=Stops(switch=Switch.PAUSE)), "waiting", "not yet seen the pause"),
        (node(report_of(healthy=False)), "unhealthy", "health check"),
        (node(report_of(State.PAUSED, switch=Switch.PAUSE, healthy=False)), "unhealthy", "health check"),
        (node(report_of(State.WAITING, blocker="deferred", healthy=False)), "unhealthy", "health check"),
        (node(report_of(State.HELD, healthy=False)), "unhealthy", "health check"),
        (node(report_of(State.ROLLED_BACK, healthy=False)), "unhealthy", "health check"),
        (node(replace(PATCHED, problem="the lock is held")), "error", "lock"),
        (node(tainted=True), "gated", "taint"),
        (node(None, agent=None, selected=False, tainted=True), "gated", "taint"),
        (node(report_of(State.SKIPPED, reason="not 1.35")), "skipped", "1.35"),
        (node(replace(EMPTY, switch=Switch.PAUSE)), "paused", ""),
        (node(report_of(State.REVERTED, switch=Switch.REVERT)), "reverted", ""),
    ],
)
def test_success_that_was_not_seen_is_not_reported(observed, state, words):
    status = fleet(observed).nodes[0]
    assert status.state == state
    assert words in status.reason
    assert not fleet(node(name="good"), observed).ok


@pytest.mark.parametrize(
    ("observed", "state"),
    [
        (node(), "patched"),
        (node(EMPTY), "unpatched"),
        (node(None, agent=None, selected=False), "excluded"),
        (node(agent=None, selected=False, boot_id="later"), "excluded"),
    ],
)
def test_nodes_that_are_up_to_date(observed, state):
    assert fleet(observed).nodes[0].state == state
    assert fleet(node(name="good"), observed).ok


def test_a_relay_needs_no_report_but_does_not_hide_patches_left_behind():
    relay = replace(DAEMONSET, relay_only=True)
    assert fleet(node(None), daemonset=relay).ok
    assert fleet(node(), daemonset=relay).counts == {"unknown": 1}


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (fleet(node(), daemonset=replace(DAEMONSET, observed=False)), "has not yet seen the latest DaemonSet"),
        (fleet(node(), daemonset=replace(DAEMONSET, agents=1)), "updated 0 of 1 agent"),
        (fleet(node(), switch=Switch.PAUSE), "all nodes are paused"),
        (fleet(node(), rollouts=(COMPLETED, CRASH)), "the rollout is halted"),
        (fleet(), "selects no node"),
        (fleet(node(None, agent=None, selected=False)), "selects no node"),
    ],
)
def test_good_nodes_are_not_enough(status, words):
    assert not status.ok
    assert words in text(status).splitlines()[-1]


def test_only_a_failure_of_what_is_desired_now_halts():
    assert not fleet(node(), rollouts=(halted(failure_on("a"), digest=EARLIER), Rollout(digest=DIGEST))).halted
    on_new_image = Rollout(digest=DIGEST, phase=Phase.COMPLETE, failures=(failure_on("a", change="c2"),))
    assert not fleet(node(), rollouts=(on_new_image,)).halted
    upgraded = fleet(node(report_of(State.ROLLED_BACK, change="c2")), rollouts=(on_new_image,))
    assert upgraded.halted
    assert [line.split()[2] for line in text(upgraded).splitlines() if " $ " in line] == ["retry"]


def test_in_a_rollback_it_is_good_to_be_back_and_bad_to_be_left_behind():
    rolled_back = (COMPLETED, Rollout(digest=DIGEST, phase=Phase.ROLLED_BACK))
    down = replace(BACK, pods=(replace(BACK.pods[0], healthy=False),))
    status = fleet(node(BACK, name="back"), node(name="left"), node(down, name="down"), rollouts=rolled_back)
    assert {it.name: it.tone for it in status.nodes} == {"back": "good", "left": "bad", "down": "bad"}
    assert text(status).endswith("Rolling back: 1 of 3 nodes back on revision 1.")
    finished = fleet(node(BACK), rollouts=rolled_back)
    assert text(finished).endswith("Rolled back to revision 1 on 1 node. The DaemonSet still has revision 2.")
    assert (finished.ok, finished.is_worth_waiting) == (False, False)


def test_a_node_that_a_new_revision_does_not_change_runs_that_revision():
    assert fleet(node(report_of(running_digest=EARLIER))).nodes[0].runs == (DIGEST,)


def test_waiting_ignores_nodes_that_join_or_leave_but_not_all_of_them():
    start = fleet(node(), node(None, name="leaves"))
    joined = node(None, name="joins")
    assert fleet(node(), node(None, name="leaves", leaving=True), joined).staying_since(start).ok
    assert not fleet(node(), node(None, name="leaves"), joined).staying_since(start).ok
    assert not fleet(joined).staying_since(start).ok


def test_a_halted_rollout_is_shown_cause_first_with_the_next_command():
    rolled_back = node(report_of(State.ROLLED_BACK, reason="it crashed", log_tail="bad flag"))
    held = [node(report_of(State.HELD, reason="it crashed on a"), name=f"h{n}") for n in range(4)]
    old = [
        node(report_of(target=EARLIER, change="c0", running_change="c0"), name=f"o{n}", desired=EARLIER)
        for n in range(1200)
    ]
    status = fleet(
        *old, *held, rolled_back, daemonset=replace(DAEMONSET, agents=1205, updated=5), rollouts=(COMPLETED, CRASH)
    )
    assert text(status, Suggestions(context="my prod")).splitlines() == [
        'Rollout halted: patch "sync" crashed kube-proxy on a, which rolled back and is healthy. '
        "Revision 2 failed; 0 of 1,205 nodes run it.",
        "    | bad flag",
        "    $ kubectl '--context=my prod' -n podpatch rollout undo daemonset/podpatch --to-revision=1  "
        "# to put revision 1 back in the DaemonSet; or roll out a fixed patch",
        "    $ podpatch retry '--context=my prod'  # if the patch was not at fault",
        "rolled-back: 1 node (a). Runs revision 1, since revision 2 is halted.",
        "    kube-proxy: it crashed",
        "held: 4 nodes (h0, h1, h2, ...). Runs revision 1, since revision 2 is halted.",
        "    kube-proxy: it crashed on a",
        "outdated: 1,200 nodes (the rollout of revision 2 is halted, so it keeps what it has)",
        "",
        "Desired: revision 2 (halted). Running: revision 1 on 1,205 nodes.",
        '    From revision 1 to revision 2: kube-proxy iptables-min-sync-period: 5s -> 2s (patch "sync")',
        "Not done: 0 of 1,205 nodes up to date; the rollout is halted; the rollout has updated 5 of 1,205 agents.",
    ]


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
    assert text(fleet(*nodes)).startswith("sick: 2 nodes (xx, yy). Runs")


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
    assert [line.text.split()[1] for line in lines if line.text.lstrip().startswith("$")] == ["podpatch"]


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
