"""A simulated fleet whose rollout has halted, with a given text in each place that a user or a pod can write to."""

from datetime import UTC, datetime, timedelta

from podpatch.cluster.transport.api import NODE_EVENTS
from podpatch.core.report import Outcome, Override, State
from tests.cluster.fake_fleet import COMPLETED, failure_on, halted, report_of

QUOTING = ("field", "reason", "log", "change", "provider", "provider-was", "running", "image", "event", "freeze")


def halt(fleet, text=lambda place: f"[{place}]"):
    """Node `canary` has rolled back and `other` is held. The places in QUOTING may quote a manifest or a log."""
    override = Override(
        field=text("field"),
        provider=text("provider"),
        running=text("running"),
        patch=text("old-patch"),
        provider_changed=True,
        provider_was=text("provider-was"),
    )
    shared = {
        "patches": (text("old-patch"),),
        "desired_patches": (text("old-patch"), text("new-patch")),
        "change_summary": (text("change"),),
        "overrides": (override,),
        "image": text("image"),
        "reason": text("reason"),
    }
    fleet.node("canary", report_of(State.ROLLED_BACK, outcome=Outcome.CRASHED, log_tail=text("log"), **shared))
    fleet.node("other", report_of(State.HELD, **shared))
    words = {"reason": text("reason"), "log_tail": text("log"), "summary": (text("change"),)}
    fleet.ledger(COMPLETED, halted(failure_on("canary", patches=(text("new-patch"),), **words)))
    add_event(fleet, "canary", "Warning", "RolledBack", text("event"))
    assert fleet.podpatch("freeze", "canary", "--reason", text("freeze")).exit_code == 0


def add_event(fleet, node, kind, reason, message, minutes_ago=3):
    time = (datetime.now(UTC) - timedelta(minutes=minutes_ago)).isoformat()
    about = {"involvedObject": {"kind": "Node", "name": node}, "source": {"component": "podpatch"}}
    event = {"type": kind, "reason": reason, "message": message, "lastTimestamp": time}
    fleet.put(f"{NODE_EVENTS}/{node}-{reason.lower()}", event | about)
