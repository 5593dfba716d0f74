from datetime import UTC, datetime, timedelta

import pytest

from podpatch import names
from podpatch.core.cluster_view import Switch
from podpatch.core.rollout.orders import read_commands
from podpatch.core.rollout.stops import (
    Freeze,
    Pause,
    Resume,
    freeze_patch,
    pause_patch,
    read_resume,
    read_stops,
    resume_patch,
)

NOW = datetime(2026, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
GARBAGE = ["true", "{", "[" * 100_000, "\ud800", '{"version": 2}', '{"version": 1, "at": "2026-01-01T00:00:00"}']


def merged(annotations, patch):
    return {key: value for key, value in (annotations | patch).items() if value is not None}


def test_a_freeze_ends_at_its_time_and_the_longer_of_two_holds():
    freeze = Freeze(by="admin", at=NOW, reason="sale", until=NOW + HOUR)
    short, endless = read_stops(freeze_patch(freeze)), read_stops(freeze_patch(Freeze()))
    assert (short.at(NOW).freeze, short.at(NOW + HOUR).freeze) == (freeze, None)
    assert short.and_also(endless).freeze == endless.and_also(short).freeze == Freeze()


@pytest.mark.parametrize("text", GARBAGE, ids=range(len(GARBAGE)))
def test_garbage_freezes_but_never_orders_resumes_or_forces(text):
    keys = [value for name, value in vars(names).items() if name.endswith("_ANNOTATION")]
    annotations = dict.fromkeys(keys, text) | {names.SWITCH_ANNOTATION: "revert"}
    stops = read_stops(annotations)
    assert (stops.freeze.until, stops.is_forced) == (None, False)
    assert (read_commands(annotations), read_resume(annotations)) == ((), None)


def test_text_is_bounded():
    patch = freeze_patch(Freeze(by="é" * 9999, reason="\udcff" * 9999))
    assert len(patch[names.FREEZE_ANNOTATION].encode()) < 600


def test_force_ends_with_the_revert_that_it_was_given_for():
    forced = pause_patch(Switch.REVERT, Pause(by="admin", force=True))
    assert read_stops(forced).is_forced
    resumed = merged(forced, resume_patch(Resume(ended_pause=True), forced))
    assert not read_stops(resumed | {names.SWITCH_ANNOTATION: "revert"}).is_forced


def test_a_resume_ends_only_what_it_names():
    both = pause_patch(Switch.PAUSE, Pause()) | freeze_patch(Freeze())
    paused = merged(both, resume_patch(Resume(ended_freeze=True), both))
    assert (read_stops(paused).switch, read_stops(paused).freeze) == (Switch.PAUSE, None)
    assert sorted(merged(paused, resume_patch(Resume(ended_pause=True), paused))) == [names.RESUME_ANNOTATION]


@pytest.mark.parametrize(
    ("node", "lease", "switch"),
    [
        ("", "", Switch.RUN),
        ("run", "pause", Switch.PAUSE),
        (" Revert\n", "pause", Switch.REVERT),
        ("pause", "uninstall", Switch.UNINSTALL),
        ("stop", "", Switch.PAUSE),
    ],
)
def test_the_stronger_switch_wins_and_an_unknown_one_pauses(node, lease, switch):
    own, of_all = (read_stops({names.SWITCH_ANNOTATION: word}) for word in (node, lease))
    assert own.and_also(of_all).switch == switch
