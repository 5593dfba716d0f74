"""The table of phases, row by row, and every pair of a phase and an event that has no row."""

import pytest
from msgspec.structs import replace

from podpatch.core.rollout import phases
from podpatch.core.rollout.ledger import Cause, Failure, Pass, Phase, Rollout
from podpatch.core.rollout.orders import Promote, Rollback
from podpatch.core.rollout.phases import transition

PENDING, PROGRESSING, BAKING, COMPLETE, HALTED, ROLLED_BACK = Phase
UNDER_WAY = (PENDING, PROGRESSING, BAKING)
ROLLBACK = Rollback(id="1", digest="a", by="admin")

# For a rollout in stage 1: the event, the phases in which it counts, and then the phase, the stage and those completed.
ROWS = [
    (phases.WaveOpened(1), {(PENDING, PROGRESSING): (PROGRESSING, 1, ())}),
    (phases.StageTaken(600, is_last=False), {(PENDING, PROGRESSING): (BAKING, 1, ())}),
    (phases.StageTaken(0, is_last=False), {(PENDING, PROGRESSING): (PROGRESSING, 2, (1,))}),
    (phases.StageTaken(600, is_last=True), {(PENDING, PROGRESSING): (COMPLETE, 1, (1,))}),
    (phases.BakeServed(), {(BAKING,): (PROGRESSING, 2, (1,))}),
    (
        Promote(id="1", digest="a", stage=2),
        {(BAKING,): (PROGRESSING, 2, (1,)), (PENDING, PROGRESSING): (PROGRESSING, 2, ())},
    ),
    (Promote(id="1", digest="a", stage=1), {}),
    (phases.StageSkipped(is_last=False), {UNDER_WAY: (PROGRESSING, 2, ())}),
    (phases.StageSkipped(is_last=True), {UNDER_WAY: (COMPLETE, 1, ())}),
    (phases.Failed(), {UNDER_WAY: (HALTED, 1, ())}),
    (phases.FailedAfterPassing(), {(PROGRESSING, BAKING, COMPLETE): (ROLLED_BACK, 1, ())}),
    (ROLLBACK, {tuple(Phase): (ROLLED_BACK, 1, ())}),
    (phases.Retried(5), {(HALTED, ROLLED_BACK): (PENDING, 0, ())}),
    (phases.Desired(last_stage=2, next_wave=5), {UNDER_WAY: (PENDING, 0, ()), (COMPLETE,): (PENDING, 2, ())}),
]


@pytest.mark.parametrize(("event", "rows"), ROWS, ids=[type(event).__name__ for event, _ in ROWS])
def test_an_event_moves_only_the_phases_that_have_a_row_for_it(event, rows):
    for phase in Phase:
        after = transition(Rollout(digest="a", phase=phase, stage=1), event)
        expected = next((result for counted, result in rows.items() if phase in counted), (phase, 1, ()))
        assert (after.phase, after.stage, after.completed) == expected, phase


def test_single_nodes_cannot_roll_back_what_has_settled_but_the_operator_can():
    settled = transition(Rollout(digest="a", phase=COMPLETE), phases.Settled())
    assert transition(settled, phases.FailedAfterPassing()) == settled
    assert transition(settled, ROLLBACK).phase is ROLLED_BACK


def test_a_second_rollback_keeps_the_author_and_the_target_of_the_first():
    first = transition(Rollout(digest="a"), replace(ROLLBACK, to="b"))
    assert transition(first, replace(ROLLBACK, by="another")) == first
    third = transition(first, replace(ROLLBACK, to="c", force=True))
    assert (third.rollback.by, third.rollback_to, third.rollback_forced) == ("admin", "c", True)


def test_retry_forgets_what_bad_patches_had_passed_and_completed():
    failure = Failure(node="n", change="x", cause=Cause.CRASHED)
    halted = Rollout(digest="a", phase=HALTED, stage=1, completed=(0,), passes=(Pass("x", 0),), failures=(failure,))
    assert transition(halted, phases.Retried(5)) == Rollout(digest="a", first_wave=5, retried=True)
