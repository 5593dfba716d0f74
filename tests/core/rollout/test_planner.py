"""One node's decisions, a situation at a time."""

import math
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from podpatch.cluster.agent.requests import remove_taint
from podpatch.core.cluster_view import ApprovalStatus, Switch
from podpatch.core.pod.changes import change_key
from podpatch.core.report import REVERT, NodeReport, Outcome, PodReport, State
from podpatch.core.rollout.annotations import sources_digest
from podpatch.core.rollout.operator_annotations import FREEZE_ANNOTATION, Freeze, freeze_patch
from podpatch.core.rollout.planner import Planner, PlannerInput
from podpatch.core.rollout.revisions import list_revisions, rollback_target
from podpatch.core.rollout.spread import share
from podpatch.core.rollout.stage_progress import StageProgress
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.rollout.verdicts import CanaryAttempt, Verdict
from podpatch.core.rollout.views import AgentConfig, LeaseView, NodeView
from podpatch.names import REPORT_ANNOTATION, RETRIES_ANNOTATION, STARTUP_TAINT, SWITCH_ANNOTATION
from podpatch.patch.document import load_patches
from podpatch.patch.source import Source

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
IMAGE = "kube-proxy:v1.34.0"
ASKING = PodReport(pod="kube-proxy", state=State.WAITING, image=IMAGE, change="k", asks="k", trial_seconds=50)
PATCHED = replace(ASKING, state=State.PATCHED, asks="", outcome=Outcome.PASSED)
TAINTED = NodeView(taints=({"key": STARTUP_TAINT},))
TURN = 30 * share("me")


def report(pod=ASKING, *, settled=False, switch=Switch.RUN, **fields):
    return NodeReport(pods=(replace(pod, **fields),), settled=settled, switch=switch)


def verdict(**results):
    return Verdict(
        pod="kube-proxy", attempts=tuple(CanaryAttempt(node=n, result=it, seconds=60) for n, it in results.items())
    )


def lease(switch="", read_at=-math.inf, **results):
    verdicts = {"k": verdict(**results)} if results else {}
    return LeaseView(version="1", annotations={SWITCH_ANNOTATION: switch}, verdicts=verdicts, read_at=read_at)


def results(plan, key="k"):
    return (
        None if plan.verdicts is None else [(it.node, it.result) for it in plan.verdicts.get(key, Verdict()).attempts]
    )


def patch_file(value, more=""):
    return (Source("p.yaml", f"apiVersion: podpatch/v1\npod: kube-proxy\nflags: {{v: {value}}}\n{more}"),)


class Me:
    def __init__(self, config=AgentConfig("me"), **facts):  # noqa: B008
        self.planner = Planner(config)
        self.inputs = PlannerInput(report=report(), node=NodeView(), lease=lease(), reachable=True)
        self.first = self.at(0, **facts)

    def at(self, now, **facts):
        self.inputs = replace(self.inputs, **facts)
        return self.planner.plan(self.inputs, now, NOON + timedelta(seconds=now))

    def status(self, now, key="k", **facts):
        return self.at(now, **facts).view.approvals[key].status

    def write(self, now, **facts):
        """The status_update that is due, after it has been stored."""
        if status_update := self.at(now, **facts).status_update:
            self.planner.wrote_status(now)
            annotations = {**self.inputs.node.annotations, REPORT_ANNOTATION: status_update.annotation}
            self.at(now, node=replace(self.inputs.node, annotations=annotations, condition=status_update.condition))
        return status_update


# ---- The Lease


def test_attempt_is_on_record_before_the_node_may_try():
    me = Me()
    plan = me.at(3)
    assert (results(plan), plan.view.approvals["k"].status) == ([("me", "trying")], ApprovalStatus.WAIT)
    assert me.status(3, lease=LeaseView(version="2", verdicts=plan.verdicts)) == ApprovalStatus.CANARY


@pytest.mark.parametrize(
    "facts",
    [
        {"report": report(state=State.SICK, asks="")},
        {"lease": lease("pause")},
        {"reachable": False},
        {"lease": LeaseView(version="1", verdicts=None)},
        {"lease": LeaseView(version="1", verdicts={"another": verdict(other="trying")})},
    ],
    ids=["already unhealthy", "paused", "unreachable", "newer format", "held for another change"],
)
def test_node_does_not_volunteer(facts):
    assert Me(**facts).at(30).verdicts is None


@pytest.mark.parametrize(
    ("state", "outcome", "result"),
    [
        (State.PATCHED, Outcome.PASSED, "passed"),
        (State.APPLYING, Outcome.CRASHED, "crashed"),
        (State.APPLYING, Outcome.UNHEALTHY, "rolling-back"),
        (State.ROLLED_BACK, Outcome.UNHEALTHY, "unhealthy"),
        (State.FAILED, Outcome.NOT_STARTED, "not-recovered"),
    ],
)
def test_canary_records_its_result_even_after_a_restart(state, outcome, result):
    me = Me(lease=lease(me="trying"), report=report(state=state, outcome=outcome, asks=""))
    assert results(me.first) == [("me", result)]


def test_canary_for_earlier_patches_records_their_result():
    fallback = report(state=State.HELD, asks="", change="bad", fallback="k", fallback_outcome=Outcome.PASSED)
    assert results(Me(lease=lease(me="trying"), report=fallback).first) == [("me", "passed")]


@pytest.mark.parametrize("before", [{"me": "trying"}, {"canary": "passed"}])
def test_first_failure_of_etcd_or_the_api_server_halts_the_rollout(before):
    me = Me(lease=lease(**before), report=report(one_node_at_a_time=True))
    failed = report(state=State.ROLLED_BACK, asks="", outcome=Outcome.UNHEALTHY, one_node_at_a_time=True)
    written = me.at(5, report=failed).verdicts or me.at(10).verdicts
    other = Me(AgentConfig("other"), lease=LeaseView(version="2", verdicts=written))
    assert other.status(0) == ApprovalStatus.HALTED


def test_canary_that_its_own_api_server_restart_cut_off_may_still_pass():
    lost = LeaseView(version="1", verdicts={"k": replace(verdict(me="lost"), one_node_at_a_time=True)})
    assert Me(AgentConfig("other"), lease=lost).status(0) == ApprovalStatus.WAIT
    assert results(Me(lease=lost, report=report(PATCHED, one_node_at_a_time=True)).first) == [("me", "passed")]


def test_node_that_was_given_up_on_may_explain_a_failure_but_not_claim_a_pass():
    assert Me(lease=lease(me="lost"), report=report(PATCHED)).at(30).verdicts is None
    crashed = report(state=State.ROLLED_BACK, asks="", outcome=Outcome.CRASHED, log_tail="oops")
    assert Me(lease=lease(me="lost"), report=crashed).first.verdicts["k"].failures[0].log_tail == "oops"


@pytest.mark.parametrize("now", [report(change="new", asks="new"), report(asks="", switch=Switch.PAUSE)])
def test_holder_that_has_moved_on_gives_the_lease_up(now):
    assert Me(lease=lease(me="trying"), report=now).first.verdicts == {}


@pytest.mark.parametrize("now", [report(asks=""), report(state=State.MISSING, asks="", change=""), NodeReport()])
def test_holder_that_was_rebooted_keeps_its_attempt_on_record(now):
    assert Me(lease=lease(me="trying"), report=now).at(1000).verdicts is None


def test_second_attempt_goes_to_another_node_if_there_is_one():
    me = Me(lease=lease(me="lost"))
    assert me.at(3).verdicts is None
    assert results(me.at(9)) == [("me", "lost"), ("me", "trying")]


def read(me, now):
    """Answers the read of the Lease that must be due."""
    assert me.at(now).read_lease
    return me.at(now, lease=replace(me.inputs.lease, read_at=now))


def test_outage_does_not_count_against_the_holder():
    me = Me(lease=lease(other="trying"))
    me.at(10, reachable=False)
    assert me.at(500, reachable=True).verdicts is None
    assert read(me, 533).verdicts is None
    assert me.at(562).verdicts is None
    assert results(read(me, 563)) == [("other", "lost")]


def test_holder_is_not_given_up_on_during_a_hang_that_no_watch_shows():
    me = Me(lease=lease(other="trying"))
    assert [me.at(now).verdicts for now in (40, 100, 1000)] == [None] * 3


def test_holder_renews_its_attempt_until_its_own_time_limit():
    me = Me()
    trying = report(state=State.APPLYING, asks="", trying="k")
    renewals = []
    for now in range(3, 200):
        if verdicts := me.at(now).verdicts:
            renewals.append(now)
            me.at(now, lease=LeaseView(version="2", verdicts=verdicts), report=trying)
    assert renewals == [3, 18, 33, 48]
    assert me.inputs.lease.verdicts["k"].attempts[0].until == NOON + timedelta(seconds=53)


def test_attempt_that_ends_with_no_outcome_is_no_failure():
    me = Me()
    me.at(3, lease=LeaseView(version="2", verdicts=me.at(3).verdicts), report=report(asks="", trying="k"))
    assert (me.at(4, report=report()).verdicts, me.status(4)) == (None, ApprovalStatus.CANARY)
    me.at(5, report=report(state=State.UNVERIFIED, asks=""))
    assert me.at(10).verdicts is None  # it may yet ask again
    (renewed,) = me.at(20).verdicts["k"].attempts
    assert renewed.result == "trying"
    assert me.at(35).verdicts == {}


def test_reason_of_a_failure_is_never_stored_as_its_log_tail():
    failed = report(state=State.ROLLED_BACK, asks="", outcome=Outcome.UNHEALTHY, reason="no sync in 60s")
    (attempt,) = Me(lease=lease(me="trying"), report=failed).first.verdicts["k"].attempts
    assert (attempt.log_tail, attempt.reason) == ("", "no sync in 60s")


def test_failure_that_retry_has_removed_is_not_written_again():
    me = Me(lease=lease(other="passed"))
    crashed = report(state=State.ROLLED_BACK, asks="", outcome=Outcome.CRASHED)
    me.at(1, report=crashed)
    assert results(me.at(2)) == [("other", "passed"), ("me", "crashed")]
    me.at(3, lease=replace(lease(other="passed"), annotations={RETRIES_ANNOTATION: "1"}))
    plan = me.at(60)
    assert (plan.verdicts, plan.view.approvals["k"].status, plan.view.retries) == (None, ApprovalStatus.WAIT, "1")


# ---- The spread


def test_node_waits_its_turn_and_then_reads_the_verdict_again():
    me = Me(lease=lease(other="passed", read_at=0))
    assert not me.at(TURN - 0.1).read_lease
    assert me.at(TURN).read_lease
    assert me.status(TURN + 100) == ApprovalStatus.WAIT
    assert me.status(TURN + 100, lease=lease(other="passed", read_at=TURN)) == ApprovalStatus.APPROVED


def test_approval_is_withdrawn_in_a_hang_and_an_outage_starts_the_spread_again():
    me = Me(lease=lease(other="passed"))
    assert read(me, TURN).view.approvals["k"].status == ApprovalStatus.APPROVED
    assert me.at(TURN + 2).read_lease
    assert me.status(TURN + 5, reachable=False) == ApprovalStatus.WAIT
    me.at(99, failed_at=99)
    assert me.status(100, reachable=True, lease=lease(other="passed", read_at=100)) == ApprovalStatus.WAIT
    assert read(me, 99 + TURN).view.approvals["k"].status == ApprovalStatus.APPROVED


@pytest.mark.parametrize(
    ("annotations", "status"),
    [
        ({FREEZE_ANNOTATION: "audit"}, ApprovalStatus.DEFERRED),
        ({FREEZE_ANNOTATION: "audit", SWITCH_ANNOTATION: "revert"}, ApprovalStatus.APPROVED),
    ],
)
def test_freeze_defers_the_removal_of_a_patch_but_not_an_ordered_revert(annotations, status):
    me = Me(report=report(asks=REVERT, change=""), node=NodeView(annotations=annotations))
    assert me.status(100, REVERT) == status


def test_node_under_the_taint_skips_the_spread():
    me = Me(node=TAINTED, lease=lease(other="passed"))
    assert me.first.read_lease
    assert me.status(0, lease=lease(other="passed", read_at=0)) == ApprovalStatus.APPROVED


@pytest.mark.parametrize(
    ("facts", "turns"),
    [
        ({"lease": lease("revert")}, 2),
        ({"lease": lease("uninstall")}, 4),
        ({"lease": None, "node": None, "reachable": False}, 2),
        ({"node": NodeView(annotations={SWITCH_ANNOTATION: "revert"})}, 0),
    ],
)
def test_revert_waits_for_a_wider_spread_and_nothing_else(facts, turns):
    me = Me(report=report(asks=REVERT, change="", switch=Switch.REVERT), **facts)
    assert turns == 0 or me.status(turns * TURN - 0.1, REVERT) == ApprovalStatus.WAIT
    assert me.status(turns * TURN, REVERT) == ApprovalStatus.APPROVED


def test_reverted_fleet_resumes_one_node_after_another():
    me = Me(lease=lease("revert"))
    assert me.at(10, lease=lease()).view.switch == Switch.REVERT
    assert me.at(10 + TURN).view.switch == Switch.RUN


def test_long_attempt_keeps_asking_whether_the_api_server_is_there():
    me = Me(lease=lease(me="trying", read_at=0), report=report(state=State.APPLYING, asks="", trying="k"))
    assert (me.at(1.9).read_lease, me.at(2).read_lease) == (False, True)


# ---- Earlier patches


def test_new_node_takes_the_newest_earlier_revision_that_is_not_failed():
    other_pool = "---\napiVersion: podpatch/v1\npod: kube-proxy\nnodes: pool=b\nflags: {profiling: true}\n"
    other_version = other_pool.replace("nodes: pool=b", "versions: '<1.30'")
    files = [patch_file(1), patch_file(2), (Source("x", "{"),), patch_file(4, other_pool + other_version)]
    history = dict(enumerate([*files, patch_file(5), patch_file(6)]))
    failed = {
        key: verdict(other="crashed") for key in ("k", change_key("kube-proxy", IMAGE, load_patches(patch_file(4))))
    }
    me = Me(node=TAINTED, lease=LeaseView(version="1", verdicts=failed))
    assert me.first.list_revisions
    assert me.status(1) == ApprovalStatus.WAIT
    plan = me.at(2, revisions=list_revisions(history, own=patch_file(5)))
    assert (plan.view.approvals["k"].status, plan.view.previous_patches) == (ApprovalStatus.HALTED, patch_file(2))
    assert not plan.list_revisions


def key(sources, image=IMAGE):
    return change_key("kube-proxy", image, load_patches(sources))


def test_node_that_joins_during_a_soak_opens_on_the_newest_patches_that_have_passed():
    good, abandoned, own = map(patch_file, (1, 2, 3))
    verdicts = {key(good): verdict(old="passed"), "k": verdict(other="trying")}
    me = Me(node=TAINTED, lease=LeaseView(version="1", verdicts=verdicts), report=report(stable=True))
    assert (me.first.list_revisions, me.first.remove_taint) == (True, False)
    plan = me.at(1, revisions=list_revisions({1: good, 2: abandoned, 3: own}, own))
    assert (plan.view.previous_patches, plan.remove_taint) == (good, False)
    me.at(2, report=report(fallback=key(good)))
    assert read(me, 2).view.approvals[key(good)].status == ApprovalStatus.APPROVED
    plan = me.at(5, report=report(stable=True, fallback=key(good), fallback_outcome=Outcome.PASSED))
    assert (plan.remove_taint, plan.taint_timed_out) == (True, False)


@pytest.mark.parametrize("revisions", [list_revisions({}, ()), None], ids=["listed", "not listed"])
@pytest.mark.parametrize(("attempt_seconds", "opens"), [(50, False), (1900, True)])
def test_new_node_with_no_earlier_patches_sits_out_only_a_short_soak(attempt_seconds, opens, revisions):
    waiting = report(stable=True, trial_seconds=attempt_seconds)
    me = Me(node=TAINTED, lease=lease(other="trying"), report=waiting, revisions=revisions)
    assert me.first.remove_taint == opens


def test_new_node_keeps_its_taint_in_a_long_soak_until_it_has_listed_the_patches_that_have_passed():
    verdicts = {"earlier": verdict(old="passed"), "k": verdict(other="trying")}
    me = Me(
        node=TAINTED, lease=LeaseView(version="1", verdicts=verdicts), report=report(stable=True, trial_seconds=1900)
    )
    assert (me.first.list_revisions, me.first.remove_taint) == (True, False)
    assert me.at(1, revisions=list_revisions({}, ())).remove_taint


@pytest.mark.parametrize("node", [NodeView(), TAINTED], ids=["running", "new"])
@pytest.mark.parametrize("stages", [[], ["--stage=pool=first"]], ids=["canary", "closed stage"])
def test_a_first_install_lists_no_revisions_since_none_has_passed(node, stages):
    config = AgentConfig("me", strategy=Strategy.from_args(stages))
    me = Me(config, node=node, lease=lease(other="trying"))
    assert (me.first.list_revisions, me.at(TURN).list_revisions) == (False, False)
    assert me.first.view.approvals["k"].status == (ApprovalStatus.DEFERRED if stages else ApprovalStatus.WAIT)


@pytest.mark.parametrize(("joined_minutes", "status"), [(-1, ApprovalStatus.DEFERRED), (1, ApprovalStatus.WAIT)])
def test_only_a_node_that_joins_during_a_freeze_takes_what_the_others_run_even_on_a_new_image(joined_minutes, status):
    own = patch_file(1)
    verdicts = {key(own, "old:v1.33.0"): replace(verdict(other="passed"), image="old:v1.33.0")}
    frozen = LeaseView(version="1", annotations=freeze_patch(Freeze(at=NOON)), verdicts=verdicts)
    node = NodeView(created=NOON + timedelta(minutes=joined_minutes))
    me = Me(AgentConfig("me", own), node=node, lease=frozen, report=report(change=key(own), asks=key(own)))
    assert me.status(0, key(own)) == status


def test_rollback_target_skips_what_failed_or_never_reached_the_last_stage():
    good, failed, half_way, own = map(patch_file, (1, 2, 3, 4))
    view = LeaseView(
        verdicts={"f": replace(verdict(a="crashed"), patches=sources_digest(failed))},
        rollouts={sources_digest(half_way): StageProgress(changed=(0,))},
    )
    history, strategy = dict(enumerate([good, failed, half_way, own, own])), Strategy.from_args(["--stage=a=b"])
    assert rollback_target(history, own, view, strategy) == good
    assert rollback_target({1: own}, own, view, strategy) is None


def test_new_node_that_cannot_list_revisions_is_held_in_the_end():
    assert Me(node=TAINTED, lease=lease(other="crashed")).status(30) == ApprovalStatus.HALTED


def test_running_node_is_held_at_once_and_lists_revisions_in_its_turn():
    me = Me(lease=lease(other="crashed"))
    assert me.first.view.approvals["k"].reason == "the rollout is halted: the change crashed kube-proxy on other"
    assert (me.first.list_revisions, me.at(TURN).list_revisions) == (False, True)


# ---- The startup taint


def test_taint_is_due_on_a_final_outcome_and_again_if_the_taint_comes_back():
    me = Me(node=TAINTED)
    assert not me.first.remove_taint
    assert me.at(1, report=report(PATCHED, settled=True)).remove_taint
    assert not me.at(2, node=NodeView()).remove_taint
    assert me.at(3, node=TAINTED).remove_taint


def test_taint_is_due_after_five_minutes_with_nothing_from_the_loop_or_the_lease():
    me = Me(node=TAINTED, report=None, lease=None)
    assert (me.first.next_due, me.at(299).remove_taint, me.at(300).remove_taint) == (300, False, True)


def test_each_taint_is_checked_before_it_is_removed():
    node = NodeView(taints=({"key": STARTUP_TAINT}, {"key": "theirs"}, {"key": STARTUP_TAINT}))
    steps = remove_taint(SimpleNamespace(patch=lambda path, body, kind: body), "me", node)
    assert [(it["op"], it["path"].removeprefix("/spec/taints/")) for it in steps] == [
        ("test", "2/key"),
        ("remove", "2"),
        ("test", "0/key"),
        ("remove", "0"),
    ]


# ---- The Node


def test_idle_node_has_nothing_to_do_ever():
    me = Me(lease=lease(other="passed"), report=report(PATCHED, settled=True))
    assert [event.reason for event in me.write(0).events] == ["Patched"]
    plan = me.at(1)
    assert plan == type(plan)(view=plan.view)


def test_agent_that_restarts_writes_nothing():
    before = Me(report=report(PATCHED, settled=True))
    before.write(0)
    me = Me(node=before.inputs.node, report=report(state=State.UNVERIFIED, asks=""))
    assert (me.write(2), me.write(2.5, report=report(PATCHED, settled=True))) == (None, None)


def test_report_is_written_again_after_a_reboot_or_if_it_is_deleted():
    me = Me(report=report(PATCHED, settled=True))
    me.write(0)
    assert '"bootID":"second"' in me.write(1, node=replace(me.inputs.node, boot_id="second")).annotation
    assert me.write(2, node=replace(me.inputs.node, condition={}))
    assert me.write(3, node=replace(me.inputs.node, annotations={}))


@pytest.mark.parametrize("switch", ["", "pause"])
def test_first_report_of_a_boot_replaces_an_earlier_boots_success_at_once(switch):
    before = Me(report=report(PATCHED, settled=True))
    before.write(0)
    me = Me(node=replace(before.inputs.node, boot_id="second"), lease=lease(switch), report=NodeReport())
    assert me.first.status_update.condition["status"] == "Unknown"


def test_flapping_pod_costs_two_writes_a_minute():
    me = Me()
    flaps = [me.write(now, report=report(PATCHED, settled=True, healthy=now % 2 == 0)) for now in range(600)]
    assert 20 < sum(map(bool, flaps)) <= 30


def test_fleet_does_not_answer_a_pause_all_at_once():
    me = Me(report=report(PATCHED, settled=True))
    me.write(0)
    paused = report(PATCHED, state=State.PAUSED, settled=True, switch=Switch.PAUSE)
    assert me.write(10, lease=lease("pause"), report=paused) is None
    assert me.write(10 + TURN / 3).condition["reason"] == "Paused"


def test_uninstall_is_answered_but_nothing_that_it_deleted_comes_back():
    done = replace(report(PATCHED, state=State.REVERTED, settled=True, switch=Switch.UNINSTALL), state_deleted=True)
    me = Me(lease=lease("uninstall", me="trying"), report=done)
    assert me.first.verdicts is None
    assert me.write(0).events == ()
    assert me.write(1, node=replace(me.inputs.node, condition={})) is None
    me.at(2, node=NodeView(), lease=LeaseView())
    plan = me.at(1000)
    assert (plan.status_update, plan.verdicts, plan.view.switch) == (None, None, Switch.UNINSTALL)
