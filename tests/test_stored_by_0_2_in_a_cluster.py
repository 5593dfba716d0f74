"""What release 0.2 stored in a real cluster of three nodes becomes the right ledger. The samples are never regenerated.

Revision 1 passed. Revision 2 crashed on node-1. Revision 3 passed and was rolled back. Then came `freeze --all`,
a freeze of node-1 for 72 hours, and a pause of node-2. state.json is node-1's.
"""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from podpatch.cluster.transport.own_objects import revisions_in
from podpatch.core.cluster_view import Switch
from podpatch.core.report import NodeReport
from podpatch.core.rollout.assignment import NodeFacts, assignment
from podpatch.core.rollout.ledger import Cause, Move, Phase, read_ledger, write_ledger
from podpatch.core.rollout.migration import ledger_on
from podpatch.core.rollout.planner import Planner, PlannerInput
from podpatch.core.rollout.report_annotation import read_report
from podpatch.core.rollout.revisions import orders_of
from podpatch.core.rollout.stops import read_stops
from podpatch.core.rollout.views import AgentConfig, LeaseView, NodeView
from podpatch.names import LEDGER_ANNOTATION
from podpatch.node.store import Store
from tests.node.test_store import holds

SAMPLES = Path(__file__).parent / "fixtures/release-0.2-cluster"
LEASE, NODES, OBJECTS = (
    json.loads((SAMPLES / f"{name}.json").read_text())
    for name in ("lease-annotations", "node-annotations", "controller-revisions")
)
REVISIONS = revisions_in(OBJECTS)
GOOD, CRASHING, WRONG = (revision.digest for revision in REVISIONS)
LEDGER = ledger_on(LEASE, REVISIONS)
NOW = datetime(2026, 12, 31, 9, tzinfo=UTC)


def assigned_to(name, now=NOW):
    node = NodeFacts(name=name, now=now, stops=read_stops(NODES[name]), running=frozenset([GOOD]))
    return assignment(LEDGER, orders_of(REVISIONS, LEASE), node)


def test_each_revision_keeps_its_result():
    phases = [(rollout.digest, rollout.phase) for rollout in LEDGER.rollouts]
    assert phases == [(GOOD, Phase.COMPLETE), (CRASHING, Phase.HALTED), (WRONG, Phase.ROLLED_BACK)]
    assert read_ledger({LEDGER_ANNOTATION: write_ledger(LEDGER)}) == LEDGER


def test_the_failure_keeps_its_node_cause_time_and_log():
    (failure,) = LEDGER.rollout(CRASHING).failures
    assert (failure.node, failure.cause, failure.conclusive) == ("node-1", Cause.CRASHED, True)
    assert failure.at == datetime(2026, 12, 31, 8, 4, 57, tzinfo=UTC)
    assert "/no/such/kubeconfig: no such file or directory" in failure.log_tail


def test_the_rollback_keeps_its_author_and_its_target():
    rollout = LEDGER.rollout(WRONG)
    assert (rollout.rollback.by, rollout.rollback.reason, rollout.rollback_to) == ("admin", "too fast", GOOD)
    assert {assigned_to(name).target for name in NODES} == {GOOD}


def test_what_the_nodes_run_needs_no_new_canary():
    for annotations in NODES.values():
        (pod,) = read_report(annotations).report.pods
        assert LEDGER.has_passed(Move(GOOD, pod.change, stage=0))


def test_the_first_new_agent_writes_the_ledger_though_nothing_is_under_way():
    def looks_for_a_coordinator(annotations):
        lease = LeaseView(version=1, uid="lease", annotations=annotations)
        inputs = PlannerInput(report=NodeReport(), node=NodeView(), lease=lease, revisions=REVISIONS)
        return Planner(AgentConfig("node-3")).plan(inputs, 0, NOW).look_for_coordinator

    assert looks_for_a_coordinator(LEASE)
    assert not looks_for_a_coordinator(LEASE | {LEDGER_ANNOTATION: write_ledger(LEDGER)})


def test_every_stop_still_holds():
    assert read_stops(NODES["node-1"]).freeze.until == datetime(2027, 1, 3, 8, 5, 19, tzinfo=UTC)
    paused = assigned_to("node-2").stops
    assert (paused.switch, paused.pause.reason) == (Switch.PAUSE, "debugging")
    assert {assigned_to(name, NOW + timedelta(days=30)).stops.freeze.reason for name in NODES} == {"a sale"}


def test_the_node_state_opens_whole():
    stored = json.loads((SAMPLES / "state.json").read_text())
    assert holds(json.loads(msgspec.json.encode(Store(SAMPLES).read())), stored)
