"""What release 0.3 stored in a real cluster of three nodes opens whole. The samples are never regenerated.

Revision 1 passed. Revision 2 crashed on node-1, and again after `retry`. Revision 3 was promoted to its second stage,
and in-a-wave/ is from that stage's last wave. It was then rolled back, and rolled-back/ also has `freeze --all`, a
freeze of node-1 and a pause of node-2. Each of the two folders has the files of one node.
"""

import json
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest

from podpatch.cli.snapshot_folder import load_index
from podpatch.cluster.transport.own_objects import revisions_in
from podpatch.core.cluster_view import Switch
from podpatch.core.fleet.snapshot import write_index
from podpatch.core.pod.state import Owner
from podpatch.core.rollout.assignment import NodeFacts, assignment
from podpatch.core.rollout.ledger import Phase, read_ledger, write_ledger
from podpatch.core.rollout.orders import read_commands
from podpatch.core.rollout.removal import read_removal, removal_patch
from podpatch.core.rollout.report_annotation import read_report, write_report
from podpatch.core.rollout.restore import read_remembered, write_remembered
from podpatch.core.rollout.revisions import orders_of
from podpatch.core.rollout.stops import read_resume, read_stops
from podpatch.names import LEDGER_ANNOTATION, ORDERS_ANNOTATION, REMOVAL_ANNOTATION, REPORT_ANNOTATION
from podpatch.node.folder import Folder
from podpatch.node.store import Store
from tests.node.test_store import holds

SAMPLES = Path(__file__).parent / "fixtures/release-0.3"
NOW = datetime(2026, 12, 31, 10, tzinfo=UTC)
at_each_moment = pytest.mark.parametrize("moment", ["in-a-wave", "rolled-back"])


def sample(name):
    return json.loads((SAMPLES / name).read_text())


def keeps_all_of(stored, written_again):
    return holds(json.loads(written_again), json.loads(stored))


@at_each_moment
def test_the_ledger_and_the_orders_open_whole(moment):
    lease = sample(f"{moment}/lease-annotations.json")
    assert keeps_all_of(lease[LEDGER_ANNOTATION], write_ledger(read_ledger(lease)))
    assert keeps_all_of(lease[ORDERS_ANNOTATION], msgspec.json.encode({"version": 1, "orders": read_commands(lease)}))


@at_each_moment
def test_the_reports_open_whole(moment):
    for annotations in sample(f"{moment}/node-annotations.json").values():
        assert keeps_all_of(annotations[REPORT_ANNOTATION], write_report(read_report(annotations)))


@at_each_moment
def test_the_node_state_opens_whole_with_the_ledger_that_it_remembers(moment):
    state = Store(SAMPLES / moment).read()
    assert keeps_all_of((SAMPLES / moment / "state.json").read_text(), msgspec.json.encode(state))
    assert keeps_all_of(state.remembered, write_remembered(read_remembered(state.remembered)))


@at_each_moment
def test_the_copy_of_the_base_is_still_known_to_belong_to_the_manifest(moment):
    manifest = Folder(SAMPLES / moment).scan()["kube-proxy.manifest"]
    recovered = Store(SAMPLES / moment).bases.recover(manifest, Owner.DAEMONSET)
    assert recovered.base == (SAMPLES / moment / "kube-proxy.base").read_bytes()


def test_each_revision_keeps_its_digest_and_the_rollback_its_target():
    revisions, lease = revisions_in(sample("controller-revisions.json")), sample("rolled-back/lease-annotations.json")
    ledger = read_ledger(lease)
    phases = [ledger.rollout(revision.digest).phase for revision in revisions]
    assert phases == [Phase.COMPLETE, Phase.HALTED, Phase.ROLLED_BACK]
    assigned = assignment(ledger, orders_of(revisions, lease), NodeFacts(name="node-3", now=NOW, stage=1))
    assert assigned.target == revisions[0].digest


def test_every_stop_still_holds():
    lease, nodes = sample("rolled-back/lease-annotations.json"), sample("rolled-back/node-annotations.json")
    assert (read_stops(lease).freeze.reason, read_resume(lease).ended_freeze) == ("a sale", True)
    assert read_stops(nodes["node-1"]).freeze.until == datetime(2027, 1, 3, 9, 44, 4, tzinfo=UTC)
    paused = read_stops(nodes["node-2"])
    assert (paused.switch, paused.pause.reason, paused.pause.one_node) == (Switch.PAUSE, "debugging", True)


def test_the_order_of_helm_uninstall_opens_whole():
    lease = sample("removal-annotation.json")
    removal = read_removal(lease, revisions_in(sample("controller-revisions.json"))[-1].daemonset_uid)
    assert keeps_all_of(lease[REMOVAL_ANNOTATION], removal_patch(removal)[REMOVAL_ANNOTATION])


def test_the_snapshot_opens_whole():
    stored = (SAMPLES / "snapshot/snapshot.json").read_text()
    assert keeps_all_of(stored, write_index(load_index(SAMPLES / "snapshot")))
