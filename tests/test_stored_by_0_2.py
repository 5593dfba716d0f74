"""What release 0.2 stored opens, whole, in every later one. It wrote these samples, which are never regenerated."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import pytest
from podpatch.core.rollout.stage_progress import write_rollouts
from podpatch.core.rollout.state import rollout_state
from podpatch.core.rollout.verdicts import write_verdicts

from podpatch.core.cluster_view import Switch
from podpatch.core.pod.checks import REACHES_CLUSTER_IP, SERVES_METRICS, SYNCS_FAMILY
from podpatch.core.rollout import operator_annotations as operator
from podpatch.core.rollout.report_annotation import read_report, write_report
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.rollout.views import LeaseView
from podpatch.node.store import Store
from tests.node.test_store import holds

# A canary in its soak, after a pass, a new file from the provider, a hand edit of --v and a crash.
SAMPLES = Path(__file__).parent / "fixtures/release-0.2"
NODE, LEASE = (json.loads((SAMPLES / f"{kind}-annotations.json").read_text()) for kind in ("node", "lease"))
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
RECORD = {"by": "admin", "at": NOON, "reason": "a sale"}


@pytest.mark.parametrize(
    "phase",
    [
        {"type": "Starting", "old_stopped": 1031.0},
        {"type": "Checking", "since": 1031.9},
        {"type": "Soaking", "since": 1032.4, "restarts": 1},
    ],
    ids=lambda phase: phase["type"],
)
def test_the_node_state_opens_whole_in_every_phase(tmp_path, phase):
    stored = json.loads((SAMPLES / "state.json").read_text())
    pod = stored["pods"]["kube-proxy"]
    pod["phase"] = phase | {"attempt": pod["phase"]["attempt"]}
    (tmp_path / "state.json").write_text(json.dumps(stored))
    opened = Store(tmp_path).read()
    baseline = pod["phase"]["attempt"].pop("baseline")  # a set, whose order means nothing
    assert opened.pods["kube-proxy"].attempt.baseline == set(baseline)
    assert holds(json.loads(msgspec.json.encode(opened)), stored)


def test_probes_still_name_the_abilities_that_a_stored_attempt_asks_of_its_pod():
    attempt = Store(SAMPLES).read().pods["kube-proxy"].attempt
    assert attempt.baseline == {SERVES_METRICS, REACHES_CLUSTER_IP, *map(SYNCS_FAMILY.format, ("IPv4", "IPv6"))}


def test_what_agents_wrote_is_read_and_written_again_with_nothing_lost():
    lease = LeaseView.from_annotations(LEASE)
    assert json.loads(write_report(read_report(NODE))) == json.loads(NODE["podpatch/report"])
    assert json.loads(write_verdicts(lease.verdicts)) == json.loads(LEASE["podpatch/verdicts"])
    assert json.loads(write_rollouts(lease.rollouts)) == json.loads(LEASE["podpatch/rollouts"])


def test_a_pause_and_a_freeze_still_hold():
    assert operator.read_operator_state(NODE, LEASE, NOON) == operator.OperatorState(
        switch=Switch.REVERT,
        pause=operator.Pause(force=True, scope="revert/2025-12-31T12:00:00+00:00/", **RECORD),
        freeze=operator.Freeze(until=NOON + timedelta(hours=12), **RECORD),
        resume=operator.OperatorAction(by="admin", at=NOON - timedelta(days=1)),
    )


def test_a_rollback_and_a_promotion_still_hold():
    patches, strategy = "9233ec3c13d6", Strategy.from_args(["--stage=pool=a", "--stage=pool=b"])
    state = rollout_state(LeaseView.from_annotations(LEASE), patches, strategy)
    assert state.rollback == operator.Rollback(to="0f2ec40f9f9b", force=True, scope=f"{patches}/1", **RECORD)
    assert operator.read_promotion(LEASE, patches) == operator.Promotion(stage=1, scope=f"{patches}/1", **RECORD)
    assert (state.stage, state.bake_until, state.canary.attempt.node) == (1, NOON + timedelta(minutes=10), "node-2")
