"""What tests/model/ does not reach: long histories, windows, clocks, and Nodes as the API server has them."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from podpatch.core.report import NodeReport, Outcome, PodReport, State
from podpatch.core.rollout import permits
from podpatch.core.rollout.advance import advance, has_work
from podpatch.core.rollout.assignment import NodeFacts, assignment
from podpatch.core.rollout.coordinator import ListedNode, node_report
from podpatch.core.rollout.ledger import (
    KEPT_AS_BAD,
    KEPT_IN_FULL,
    Cause,
    Failure,
    Ledger,
    Move,
    Pass,
    Phase,
    Rollout,
    write_ledger,
)
from podpatch.core.rollout.orders import Orders, Rollback
from podpatch.core.rollout.report_annotation import Claim, ReportAnnotation, Request, write_report
from podpatch.core.rollout.reports import Progress, Report, Reports
from podpatch.core.rollout.stops import Freeze, Stops, freeze_patch
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.rollout.windows import parse_window
from podpatch.names import REPORT_ANNOTATION
from podpatch.patch.selector import parse_selector

NOON = datetime(2026, 1, 5, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)
NIGHTLY = Strategy(windows=(parse_window("02:00-04:00"),))
STAGED = Strategy(stages=(parse_selector("pool=a"),))


def complete(digest):
    """In these tests a change has the name of its patches."""
    rollout = Rollout(digest=digest, phase=Phase.COMPLETE, since=NOON - HOUR, passes=(Pass(digest, 0),))
    return replace(rollout, settled=True, completed=(0,), completed_everywhere=True)


def done(node, digest, **fields):
    return Report(node=node, desired=digest, progress=Progress.DONE, passes=((digest, digest),), **fields)


def asking(node, digest, back=False):
    return Report(node=node, desired=digest, request=Request(Move(digest, digest, 0, back), 0, 60))


def at_rest(ledger, orders, *nodes, now=NOON):
    reports = Reports(nodes=nodes, version=1, listed_after=1000, since=NOON - HOUR)
    for _ in range(5):
        ledger, before = advance(ledger, orders, reports, now), ledger
        if ledger == before:
            return ledger
    raise AssertionError(f"the writes do not end: {ledger}")


def after_many(*first):
    return Ledger(rollouts=(*first, *(complete(f"later-{number}") for number in range(KEPT_IN_FULL))))


def test_old_records_go_but_bad_patches_stay_bad_and_the_last_good_ones_stay_good():
    failure = Failure(node="n", change="x", cause=Cause.CRASHED, reason="r" * 400, log_tail="l" * 400)
    halted = [
        Rollout(digest=f"{number:012}", phase=Phase.HALTED, since=NOON, failures=(failure,)) for number in range(300)
    ]
    ledger = Ledger(rollouts=(complete("oldest"), complete("older"), complete("good"), *halted)).trimmed(())
    assert [rollout.digest for rollout in ledger.rollouts[:2]] == ["older", "good"]
    assert ledger.known_good(0, {"older", "good"}) == "good"
    assert sum(rollout.is_bad for rollout in ledger.rollouts) == KEPT_AS_BAD + KEPT_IN_FULL
    assert sum(bool(rollout.failures) for rollout in ledger.rollouts) == KEPT_IN_FULL
    assert ledger.trimmed(()) == ledger
    assert len(write_ledger(ledger)) < 32 * 1024


def test_an_old_rollback_that_is_still_on_the_lease_causes_no_more_writes():
    orders = Orders(desired="newest", commands=(Rollback(id="1", digest="old", to="older", force=True),))
    ledger = at_rest(after_many(complete("old"), complete("newest")), orders, done("a", "newest"))
    ledger = at_rest(ledger, orders, done("a", "newest"), now=NOON + HOUR)
    assert ledger.rolled_back == ("old",)
    assert not has_work(ledger, orders)


def test_the_record_of_old_patches_stays_for_as_long_as_a_node_runs_them():
    orders = Orders(desired=after_many().current.digest)
    frozen = replace(done("a", "old"), desired=orders.desired, progress=Progress.STOPPED)
    ledger = at_rest(after_many(), orders, frozen)
    assert ledger.has_passed(Move("old", "old", 0))
    assert len(at_rest(ledger, orders, done("a", orders.desired)).rollouts) == KEPT_IN_FULL


def test_a_node_that_has_missed_a_rollout_waits_for_the_next_window():
    orders, late = Orders(desired="new", strategy=NIGHTLY), NodeFacts(name="a", now=NOON, wants=(("new", "new"),))
    ledger = Ledger(rollouts=(complete("new"),))
    assert at_rest(ledger, orders, done("b", "new")) == ledger

    ledger = at_rest(ledger, orders, asking("a", "new"))
    opens = NOON + 14 * HOUR
    assert list(assignment(ledger, orders, late).permits.values()) == [permits.WindowClosed(opens)]
    waiting = Report(node="a", desired="new", progress=Progress.STOPPED)
    ledger = at_rest(ledger, orders, waiting)
    assert has_work(ledger, orders)
    ledger = at_rest(ledger, orders, waiting, now=opens)
    assert list(assignment(ledger, orders, late).permits.values()) == [permits.WaitingForWave()]
    assert not has_work(ledger, orders)


def test_going_back_waits_for_no_window():
    orders = Orders(desired="new", strategy=NIGHTLY, commands=(Rollback(id="1", digest="new"),))
    ledger = Ledger(rollouts=(complete("old"), complete("new")), window_opens=NOON + HOUR)
    ledger = at_rest(ledger, orders, asking("a", "old", back=True))
    assert (ledger.window_opens, ledger.wave.size) == (None, 1)


@pytest.mark.parametrize("held_by", [{"stops": Stops(freeze=Freeze())}, {"strategy": NIGHTLY}])
def test_a_rollout_that_is_stopped_after_its_canary_is_not_complete(held_by):
    nodes = done("a", "new"), Report(node="b", desired="new", progress=Progress.STOPPED)
    ledger = at_rest(Ledger(), Orders(desired="new", **held_by), *nodes)
    ledger = at_rest(ledger, Orders(desired="new", **held_by), *nodes, now=NOON + HOUR)
    assert ledger.current.is_under_way
    assert ledger.current.blocked is None


def test_after_a_long_freeze_a_stage_gets_its_full_time_and_is_then_skipped_if_its_agent_is_gone():
    orders = Orders(desired="new", strategy=STAGED)
    stopped, later = Report(node="a", desired="new", progress=Progress.STOPPED), Report(node="b", stage=1)
    ledger = at_rest(Ledger(), orders, replace(stopped, stops=Stops(freeze=Freeze())), later)
    assert ledger.current.blocked.stopped
    ledger = at_rest(ledger, orders, stopped, later, now=NOON + HOUR)
    assert ledger.current.stage == 0
    assert at_rest(ledger, orders, stopped, later, now=NOON + 2 * HOUR).current.stage == 1


def test_a_bake_ends_if_its_stage_becomes_the_last():
    baking = Rollout(digest="new", phase=Phase.BAKING, since=NOON, bake_left=600)
    assert at_rest(Ledger(rollouts=(baking,)), Orders(desired="new"), done("a", "new")).current.phase is Phase.COMPLETE


def test_a_coordinator_whose_clock_was_ahead_does_not_lengthen_a_bake():
    orders, nodes = Orders(desired="new", strategy=STAGED), (done("a", "new"), Report(node="b", stage=1))
    baking = Rollout(digest="new", phase=Phase.BAKING, since=NOON + 24 * HOUR, bake_left=600)
    ledger = at_rest(Ledger(rollouts=(baking,)), orders, *nodes)
    assert at_rest(ledger, orders, *nodes, now=NOON + timedelta(seconds=599)).current.stage == 0
    assert at_rest(ledger, orders, *nodes, now=NOON + timedelta(seconds=600)).current.stage == 1


def test_a_canarys_failure_counts_after_it_has_rebooted():
    pod = PodReport(pod="kube-proxy", state=State.ROLLED_BACK, change="new", outcome=Outcome.CRASHED)
    claim = Claim(1, Move("new", "new", 0), changing=False)
    said = ReportAnnotation(boot_id="1", desired="new", claim=claim, report=NodeReport(pods=(pod,), target="new"))
    annotations = {REPORT_ANNOTATION: write_report(said)} | freeze_patch(Freeze())
    report = node_report(ListedNode("a", {}, annotations, boot_id="2", reachable=True), Strategy(), "")
    assert (report.desired, report.stops) == ("", Stops(freeze=Freeze()))
    assert at_rest(Ledger(), Orders(desired="new"), report).current.phase is Phase.HALTED
