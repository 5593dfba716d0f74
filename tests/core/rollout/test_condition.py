import pytest
from msgspec.structs import replace

from podpatch.core.report import NodeReport, Override, PodReport, State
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
    assert condition_of(given, "n")[:2] == (status, reason)


def test_transition_time_moves_only_with_the_status():
    stored = {"status": "False", "lastTransitionTime": "then"}
    assert condition_of(report(State.SICK), "n").replacing(stored, "now")["lastTransitionTime"] == "then"
    assert condition_of(report(State.PATCHED), "n").replacing(stored, "now")["lastTransitionTime"] == "now"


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
    assert [f"{it.type} {it.reason}" for it in events_between(old, new, "n")] == events


def messages(state, old=NodeReport(), **fields):  # noqa: B008
    return [it.message for it in events_between(old, report(state, **fields), "node-1")]


def test_failure_names_the_patch_the_flags_the_node_the_pods_health_and_the_next_command():
    change = {"desired_patches": ("verbose",), "change_summary": ("--v: 2 -> 4",), "healthy": True}
    assert messages(State.ROLLED_BACK, reason="it crashed", log_tail="no\n\x1b[2Jgood", **change) == [
        'pod-0 on node-1 is rolled-back (patch "verbose"): it crashed. Change: --v: 2 -> 4. The pod works now. '
        r"See: podpatch describe node-1. Log tail: no \x1b[2Jgood"
    ]


def test_invalid_patches_make_one_event():
    problem = "typo.yaml:3: unknown key 'flgs'. Did you mean 'flags'?"
    refused = replace(report(State.REFUSED, reason=problem, healthy=True), problem=problem)
    assert [it.message for it in events_between(NodeReport(), refused, "node-1")] == [
        f"pod-0 on node-1 is refused: {problem} The pod works now. See: podpatch describe node-1"
    ]


def test_each_change_has_an_event_of_its_own():
    def running(verbosity):
        overrides = Override(field="--v", provider="2", running=verbosity), Override(field="--same", running="1")
        return {"patches": ("a", "b"), "overrides": overrides, "revision": verbosity}

    works = 'pod-0 on node-1 works with patch set "a", "b". Change: '
    assert messages(State.PATCHED, **running("4")) == [f"{works}v: 2 -> 4; same: (unset) -> 1"]
    assert messages(State.PATCHED, report(State.PATCHED, **running("4")), **running("6")) == [f"{works}v: 4 -> 6"]
    applying = report(State.APPLYING, change_summary=("v: 4 -> 6",), **running("6"))
    assert messages(State.PATCHED, applying, **running("6")) == [f"{works}v: 4 -> 6"]


def test_a_node_that_a_rollback_restarted_has_an_event():
    back = replace(report(State.HELD, patches=("old",), healthy=True), rolled_back=True)
    assert [it.message for it in events_between(report(State.APPLYING, patches=("old",)), back, "node-1")] == [
        'the rollout was rolled back, so pod-0 on node-1 runs patch "old". The pod works now. See: podpatch status'
    ]
    assert list(events_between(report(State.WAITING, patches=("old",)), back, "node-1")) == []


@pytest.mark.parametrize(
    ("cause", "start"),
    [
        ("reboot", "node-1 rebooted onto the provider's manifest of pod-0"),
        ("drift", "another writer changed the manifest of pod-0 on node-1"),
    ],
)
def test_repair_names_its_cause(cause, start):
    fields = {"patches": ("a",), "repairs": 1, "repair_cause": cause, "healthy": True}
    (message,) = messages(State.PATCHED, report(State.PATCHED), **fields)
    assert message == f'{start}; patch "a" was applied again, and the pod works'


def test_an_event_says_which_revision_runs_and_which_should():
    failed = report(State.ROLLED_BACK, change="new", running_change="old", running_digest="good", patches=("a",))
    (event,) = events_between(NodeReport(), replace(failed, target="bad"), "n", {"good": 2, "bad": 3})
    assert event.message.startswith("On revision 2 instead of revision 3: pod-0 on n is rolled-back")
