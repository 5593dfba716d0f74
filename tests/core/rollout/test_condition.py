import pytest

from podpatch.core.report import NodeReport, PodReport, State
from podpatch.core.rollout.condition import condition_of, events_between


def report(*states, **fields):
    pods = tuple(PodReport(pod=f"pod-{index}", state=it, **fields) for index, it in enumerate(states))
    return NodeReport(pods=pods, settled=True)


@pytest.mark.parametrize(
    ("given", "status", "reason"),
    [
        (report(State.PATCHED), "True", "Patched"),
        (report(), "True", "NoPatches"),
        (NodeReport(), "Unknown", "Waiting"),
        (report(State.PATCHED, State.APPLYING), "Unknown", "Applying"),
        (report(State.PATCHED, healthy=False), "False", "Unhealthy"),
        (report(State.SKIPPED), "False", "Skipped"),
        (report(State.WAITING, State.PAUSED, State.ROLLED_BACK), "False", "RolledBack"),
        (NodeReport(problem="the lock is taken"), "False", "AgentProblem"),
    ],
)
def test_condition_is_named_after_the_worst_pod(given, status, reason):
    assert condition_of(given)[:2] == (status, reason)


def test_transition_time_moves_only_with_the_status():
    stored = {"status": "False", "lastTransitionTime": "then"}
    assert condition_of(report(State.SICK)).replacing(stored, "now")["lastTransitionTime"] == "then"
    assert condition_of(report(State.PATCHED)).replacing(stored, "now")["lastTransitionTime"] == "now"


@pytest.mark.parametrize(
    ("old", "new", "events"),
    [
        (report(State.WAITING), report(State.PATCHED), ["Normal Patched"]),
        (report(State.PATCHED), report(State.PATCHED, revision="2"), ["Normal Patched"]),
        (report(State.PATCHED), report(State.PATCHED, repairs=1), ["Normal Repaired"]),
        (report(State.PATCHED, repairs=3), report(State.PATCHED), []),
        (report(State.PATCHED), report(State.PATCHED, healthy=False), ["Warning Unhealthy"]),
        (report(State.PATCHED), report(State.SKIPPED), ["Warning Skipped"]),
        (report(State.WAITING), report(State.HELD), []),
    ],
)
def test_events_tell_what_is_new(old, new, events):
    assert [f"{it.type} {it.reason}" for it in events_between(old, new)] == events


def test_log_tail_reach_an_event_as_one_harmless_line():
    (event,) = events_between(NodeReport(), report(State.ROLLED_BACK, reason="it crashed", log_tail="no\n\x1b[2Jgood"))
    assert event.message == r"pod-0 is rolled-back: it crashed. Log tail: no \x1b[2Jgood"
