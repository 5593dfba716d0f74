from datetime import UTC, datetime, timedelta

import pytest
from podpatch.core.rollout.operator_annotations import Freeze, OperatorAction, Pause, Promotion, Rollback
from podpatch.core.rollout.switch import read_switch
from podpatch.core.rollout.verdicts import after_retry

from podpatch.core.cluster_view import Switch
from podpatch.core.rollout import operator_annotations as operator
from podpatch.names import RESUMED_ANNOTATION, SWITCH_ANNOTATION

NOW = datetime(2026, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
GARBAGE = ["true", "{", "[" * 100_000, "\ud800", '{"version": 2}', '{"version": 1, "at": "2026-01-01T00:00:00"}']


def test_a_freeze_ends_at_its_time_and_the_longer_of_two_holds():
    short = operator.freeze_patch(Freeze(by="admin", at=NOW, reason="sale", until=NOW + HOUR))
    endless = operator.freeze_patch(Freeze())
    assert operator.freeze_for(short, {}, NOW) == Freeze(by="admin", at=NOW, reason="sale", until=NOW + HOUR)
    assert operator.freeze_for({}, short, NOW + HOUR) is None
    assert operator.freeze_for(short, endless, NOW) == operator.freeze_for(endless, short, NOW) == Freeze()


@pytest.mark.parametrize("text", GARBAGE, ids=range(len(GARBAGE)))
def test_garbage_freezes_but_never_promotes_rolls_back_or_forces(text):
    names = [value for name, value in vars(operator).items() if name.endswith("_ANNOTATION")]
    annotations = dict.fromkeys(names, text) | {SWITCH_ANNOTATION: "revert"}
    assert operator.read_freeze(annotations, NOW).until is None
    assert operator.read_rollback(annotations, "a") is None
    assert operator.read_promotion(annotations, "a") is None
    assert operator.read_resume(annotations) is None
    assert not operator.is_forced(annotations, annotations)


def test_text_is_bounded():
    patch = operator.freeze_patch(Freeze(by="é" * 9999, reason="\udcff" * 9999))
    assert len(patch[operator.FREEZE_ANNOTATION].encode()) < 600


def test_force_lasts_only_as_long_as_the_revert_that_it_was_given_for():
    node = operator.pause_patch(Switch.REVERT, Pause(by="admin", force=True), {}, {})
    assert (read_switch(node), operator.read_pause(node, {}).by) == (Switch.REVERT, "admin")
    assert operator.is_forced(node, {})
    assert operator.is_forced({}, node)
    assert not operator.is_forced(node | {SWITCH_ANNOTATION: "uninstall"}, {})
    # An older command line resumes the node or the cluster, and then sets the switch again.
    assert not operator.is_forced(node | {RESUMED_ANNOTATION: "later"}, {})
    assert not operator.is_forced(node, {RESUMED_ANNOTATION: "later"})


def test_resume_ends_a_pause_and_a_freeze():
    before = operator.pause_patch(Switch.PAUSE, Pause(), {}, {}) | operator.freeze_patch(Freeze())
    after = {key: it for key, it in (before | operator.resume_patch(OperatorAction(by="admin", at=NOW))).items() if it}
    assert sorted(after) == [operator.RESUME_ANNOTATION, RESUMED_ANNOTATION]
    assert operator.read_resume(after) == OperatorAction(by="admin", at=NOW)


def test_a_rollback_and_a_promotion_end_with_other_patches_or_a_retry():
    lease = operator.rollback_patch(Rollback(to="a"), {}, "b") | operator.promotion_patch(Promotion(stage=1), {}, "b")
    assert (operator.read_rollback(lease, "b").to, operator.read_promotion(lease, "b").stage) == ("a", 1)
    for read in (operator.read_rollback, operator.read_promotion):
        assert read(lease, "c") is None
        assert read(lease | after_retry(lease), "b") is None
