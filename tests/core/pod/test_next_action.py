"""The state machine, one row a transition. next_action is called directly, with no loop, clock or disk."""

import pytest
from msgspec.structs import replace

from podpatch.core.cluster_view import ClusterView, Switch
from podpatch.core.pod import base
from podpatch.core.pod.changes import parse
from podpatch.core.pod.checks import ProbeResult
from podpatch.core.pod.decide import next_action
from podpatch.core.pod.desired import NodeConfig, desired_for
from podpatch.core.pod.listing import ManifestFile
from podpatch.core.pod.observed import Observed, PodInstance
from podpatch.core.pod.phases import Checking, Failed, Idle, Inconclusive, Soaking, Starting, Verified
from podpatch.core.pod.state import Owner
from tests.runtime.world import FASTER, STOCK

# The attempt begins at second 100, with a timeout of 16 s and a soak of 1 s.
CONFIG = NodeConfig(owner=Owner.LOCAL, sources=FASTER, cluster=ClusterView(api_reachable=True))
OLD, NEW, CRASHED = PodInstance("old", True, 0, 0), PodInstance("new", True, 0, 0), PodInstance("new", True, 1, 0)


def on_disk(data):
    return ManifestFile("proxy", parse(data, "proxy"), 0o644, 0)


def passing(at, process_started=101):
    return ProbeResult((), at, True, True, "synced", process_started)


def missing(at, misses=1):
    return ProbeResult((), at, False, False, "no answer", misses=misses)


IDLE = Observed(
    now=100,
    state=base.refresh(None, on_disk(STOCK), CONFIG, "boot"),
    file=on_disk(STOCK),
    unused_uid="new",
    instances=(OLD,),
    probe=passing(99, process_started=1),
    has_started=True,
)
FIRST = next_action(IDLE, desired_for(IDLE.state, CONFIG))
ATTEMPT = FIRST.state.attempt
STARTING, STOPPED = Starting(ATTEMPT), Starting(ATTEMPT, old_stopped=101)
CHECKING, SOAKING = Checking(ATTEMPT, since=102), Soaking(ATTEMPT, since=103, restarts=0)
RESTARTED, CRASHED_TWICE = replace(ATTEMPT, restarts=1), CRASHED._replace(restarts=2)
RECHECKING, RESOAKING = Checking(RESTARTED, since=104), Soaking(RESTARTED, since=105, restarts=1)

# phase, time, what else is observed or desired -> how the attempt ends, the next phase, the attempt that begins
TRANSITIONS = {
    "no blocker": (Idle(), 100, {}, None, Starting, "change"),
    "a blocker": (Idle(), 100, {"probe": missing(99)}, None, Idle, None),
    "the old instance still answers": (STARTING, 200, {"probe": passing(199, 1)}, None, Starting, None),
    "the new instance runs": (STOPPED, 102, {"instances": (NEW,)}, None, Checking, None),
    "not started yet": (STOPPED, 115, {}, None, Starting, None),
    "not started in time": (STOPPED, 116, {}, Failed, Checking, "rollback"),
    "not started, API server away": (STOPPED, 116, {"api": False}, Inconclusive, Checking, "rollback"),
    "the kubelet never acts": (STARTING, 700, {"probe": passing(699, 1)}, Inconclusive, Checking, "rollback"),
    "the checks pass": (CHECKING, 103, {"probe": passing(103)}, None, Soaking, None),
    "only the old instance passes": (CHECKING, 103, {"probe": passing(103, 1)}, None, Checking, None),
    "a miss before the timeout": (CHECKING, 117, {"probe": missing(117, 9)}, None, Checking, None),
    "a miss after the timeout": (CHECKING, 118, {"probe": missing(118)}, Failed, Starting, "rollback"),
    "the same, API server away": (
        CHECKING,
        118,
        {"probe": missing(118), "api": False},
        Inconclusive,
        Starting,
        "rollback",
    ),
    "no probe returns": (CHECKING, 148, {}, Failed, Starting, "rollback"),
    "a crash before it works": (CHECKING, 103, {"instances": (CRASHED,)}, Failed, Starting, "rollback"),
    "the soak goes on": (SOAKING, 103.5, {"probe": passing(103.5)}, None, Soaking, None),
    "the soak ends": (SOAKING, 104, {"probe": passing(104)}, Verified, Idle, None),
    "two misses, after the timeout": (SOAKING, 500, {"probe": missing(500, 2)}, None, Soaking, None),
    "three misses": (SOAKING, 106, {"probe": missing(106, 3)._replace(answers=True)}, Failed, Starting, "rollback"),
    "no answer, as before a restart": (SOAKING, 106, {"probe": missing(106, 3)}, None, Soaking, None),
    "no answer, and no restart": (SOAKING, 116, {"probe": missing(116, 13)}, Failed, Starting, "rollback"),
    "one restart in the soak": (SOAKING, 104, {"instances": (CRASHED,)}, None, Checking, None),
    "it works again": (RECHECKING, 105, {"instances": (CRASHED,), "probe": passing(105)}, None, Soaking, None),
    "a second restart": (RESOAKING, 106, {"instances": (CRASHED_TWICE,)}, Failed, Starting, "rollback"),
    "the same, before it works": (RECHECKING, 106, {"instances": (CRASHED_TWICE,)}, Failed, Starting, "rollback"),
    "gone a second time": (RESOAKING, 108, {"probe": missing(108, 3)}, Failed, Starting, "rollback"),
    "no probe returns in the soak": (SOAKING, 134, {"probe": passing(103)}, Failed, Starting, "rollback"),
    "a reboot": (SOAKING, 5, {"boot": "next", "instances": (CRASHED,)}, Inconclusive, Starting, "change"),
    "drift": (SOAKING, 104, {"file": on_disk(STOCK)}, Inconclusive, Starting, "repair"),
    "overtaken by a revert": (CHECKING, 103, {"switch": Switch.REVERT}, Inconclusive, Checking, "restore"),
}


@pytest.mark.parametrize(("phase", "now", "facts", "ended", "then", "begins"), TRANSITIONS.values(), ids=TRANSITIONS)
def test_transition(phase, now, facts, ended, then, begins):
    facts, observed = dict(facts), IDLE
    cluster = ClusterView(api_reachable=facts.pop("api", True))
    config = NodeConfig(owner=Owner.LOCAL, sources=FASTER, cluster=cluster, switch=facts.pop("switch", Switch.RUN))
    if phase != Idle():
        state = replace(FIRST.state, phase=phase, boot=facts.pop("boot", "boot"))
        instances = (OLD,) if isinstance(phase, Starting) else (NEW,)
        observed = replace(IDLE, state=state, file=on_disk(FIRST.write.data), instances=instances, unused_uid="newer")
    observed = replace(observed, now=now, **facts)

    action = next_action(observed, desired_for(observed.state, config))

    assert (action.ended and type(action.ended), type(action.state.phase), action.begins) == (ended, then, begins)
    if begins:
        assert (b"min-sync-period=2s" in action.write.data) == (begins in ("change", "repair"))
    assert any(not failure.inconclusive for failure in action.state.failures) == (ended is Failed)
