"""What release 0.2 stored opens, whole, in every later one. It wrote these samples, which are never regenerated."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import pytest

from podpatch.core.cluster_view import Switch
from podpatch.core.pod.checks import REACHES_CLUSTER_IP, SERVES_METRICS, SYNCS_FAMILY
from podpatch.core.rollout.ledger import Phase
from podpatch.core.rollout.migration import ledger_on
from podpatch.core.rollout.report_annotation import read_report, write_report
from podpatch.core.rollout.revisions import revision_of
from podpatch.core.rollout.stops import Freeze, OperatorAction, Pause, Resume, Stops, read_resume, read_stops
from podpatch.core.rollout.strategy import Strategy
from podpatch.node.store import Store
from tests.node.test_store import holds
from tests.runtime.world import CRASH, FASTER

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


def test_the_report_is_read_and_written_again_with_nothing_lost():
    assert json.loads(write_report(read_report(NODE))) == json.loads(NODE["podpatch/report"])


def test_a_pause_and_a_freeze_still_hold():
    pause, freeze = Pause(force=True, **RECORD), Freeze(until=NOON + timedelta(hours=12), **RECORD)
    assert read_stops(NODE) == Stops(switch=Switch.REVERT, pause=pause, freeze=freeze)
    assert read_resume(NODE) == Resume(by="admin", at=NOON - timedelta(days=1))


def migrated(lease):
    strategy = Strategy.from_args(["--stage=pool=a", "--stage=pool=b"])
    in_its_soak = Store(SAMPLES).read().pods["kube-proxy"].applied.sources
    history = enumerate((FASTER, CRASH, in_its_soak), 1)
    revisions = [revision_of(number, sources, strategy) for number, sources in history]
    return ledger_on(lease, revisions).rollouts


def test_a_failure_and_a_rollback_still_hold():
    good, crashed, rolled_back = migrated(LEASE)
    assert (crashed.phase, crashed.failures[0].log_tail) == (Phase.HALTED, "stat /crash: no such file")
    assert (rolled_back.phase, rolled_back.rollback) == (Phase.ROLLED_BACK, OperatorAction(**RECORD))
    assert (rolled_back.rollback_to, rolled_back.rollback_forced) == (good.digest, True)


def test_the_open_stage_and_its_bake_still_hold():
    *_, baking = migrated({key: value for key, value in LEASE.items() if key != "podpatch/rollback"})
    assert (baking.phase, baking.stage, baking.bake_left) == (Phase.BAKING, 1, 600)
