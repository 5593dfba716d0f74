"""One node's conduct in the cluster: from what it knows and the time, the loop's orders and the requests now due.

Nothing here does I/O or reads a clock, so a whole fleet can be simulated. cluster/agent/link.py carries a Plan out.
"""

import math

from msgspec import Struct

from podpatch.core.cluster_view import Approval, ApprovalStatus, ClusterView, Switch
from podpatch.core.report import NodeReport, Outcome, State
from podpatch.core.rollout.annotations import Verdicts, read_switch, sources_digest, switch_for
from podpatch.core.rollout.bulletin import Bulletin, Bulletins
from podpatch.core.rollout.canary import Canary
from podpatch.core.rollout.fallback import Revision, newest_not_condemned
from podpatch.core.rollout.permits import Permits
from podpatch.core.rollout.spread import share
from podpatch.core.rollout.startup_taint import PATIENCE_SECONDS
from podpatch.core.rollout.timers import Allowance, Timers
from podpatch.core.rollout.views import LeaseView, NodeView
from podpatch.names import RESUMED_ANNOTATION, RETRIES_ANNOTATION, SWITCH_ANNOTATION
from podpatch.patch.source import Source

PROBE_SECONDS = 5.0  # during a trial, a silent API server must not be taken for a bad patch
HISTORY_SECONDS = 30.0  # how long a new node waits to learn the earlier patches

_FETCHING = Approval(ApprovalStatus.WAIT, "the change has failed elsewhere; fetching the earlier patches")


class Known(Struct, frozen=True, kw_only=True):
    """None is "not known yet"."""

    report: NodeReport | None = None
    node: NodeView | None = None
    lease: LeaseView | None = None
    revisions: tuple[Revision, ...] | None = None
    reachable: bool | None = None


class Plan(Struct, frozen=True, kw_only=True):
    orders: ClusterView
    read_lease: bool = False
    verdicts: Verdicts | None = None  # to write, if the Lease is still as known
    list_revisions: bool = False
    bulletin: Bulletin | None = None
    lift_taint: bool = False
    next_due: float = math.inf


class Member:
    def __init__(self, node: str, sources: tuple[Source, ...], spread: float) -> None:
        digest = sources_digest(sources)
        self._timers = Timers()
        self._turn = share(node) * spread
        self._canary = Canary(node, digest, self._timers)
        self._permits = Permits(node, spread, self._timers)
        self._bulletins = Bulletins(node, digest, spread, self._timers)
        self._lifts = Allowance()
        self._fleet_switch = Switch.RUN
        self._retries: str | None = None

    def wrote_bulletin(self, now: float) -> None:
        self._bulletins.allowance.spend(now)

    def lifted_taint(self, now: float) -> None:
        self._lifts.spend(now)

    def plan(self, known: Known, now: float, stamp: str) -> Plan:
        """`now` is monotonic; `stamp` is the time of day, which is only ever written down."""
        self._timers.new_round(now)
        node, lease, report = known.node, known.lease, known.report or NodeReport()
        switch = self._switch(node, lease) if node and lease else None
        permits = self._permits.decide(report, node, lease, switch)
        if node is None or lease is None:
            orders = ClusterView(labels=node.labels if node else None, api_reachable=known.reachable, approvals=permits)
            return Plan(orders=orders, lift_taint=self._gate_opens(known), next_due=self._timers.next_due)

        retries = lease.annotations.get(RETRIES_ANNOTATION, "")
        resumed = [it.annotations.get(RESUMED_ANNOTATION, "") for it in (node, lease)]
        condemned = frozenset(key for key, permit in permits.items() if permit.status == ApprovalStatus.HALTED)
        if known.report:
            failed_here = {pod.change for pod in report.pods if pod.outcome}
            self._bulletins.hear((read_switch(lease.annotations), retries, resumed[1], condemned - failed_here))
        if retries != self._retries:
            self._retries = retries
            self._canary.forget()

        held = [pod for pod in report.pods if pod.change in condemned and pod.outcome != Outcome.PASSED]
        earlier, list_revisions = None, False
        if held and known.revisions is not None:
            earlier = newest_not_condemned(known.revisions, held, node.labels, lease.verdicts or {})
        elif held:
            list_revisions = node.gated or self._timers.lasted("history", self._turn)
            if node.gated and not self._timers.lasted("history at the gate", HISTORY_SECONDS):
                # Told only half, the node would settle for the provider's file, and the gate would open on that.
                permits |= {pod.change: _FETCHING for pod in held if not pod.outcome}

        return Plan(
            orders=ClusterView(
                labels=node.labels,
                switch=switch,
                api_reachable=known.reachable,
                approvals=permits,
                previous_patches=earlier,
                retries=retries,
                resumed="/".join(resumed),
            ),
            read_lease=self._probe_is_due(report, lease) or self._permits.wants_fresh_lease,
            verdicts=self._verdicts_to_write(known, switch, stamp),
            list_revisions=list_revisions,
            bulletin=self._bulletins.next_write(report, node, switch, stamp) if known.report else None,
            lift_taint=self._gate_opens(known),
            next_due=self._timers.next_due,
        )

    def _switch(self, node: NodeView, lease: LeaseView) -> Switch:
        wanted = read_switch(lease.annotations)
        if self._fleet_switch == Switch.UNINSTALL and not lease.version:
            wanted = Switch.UNINSTALL  # `uninstall` has deleted the Lease, and this agent is about to end
        resuming = wanted == Switch.RUN and self._fleet_switch in (Switch.REVERT, Switch.UNINSTALL)
        if resuming and not self._timers.lasted("resume", self._turn):
            wanted = self._fleet_switch  # all nodes have proven their patches, so nothing else keeps them apart
        self._fleet_switch = wanted
        return switch_for(node.annotations, {SWITCH_ANNOTATION: wanted})

    def _verdicts_to_write(self, known: Known, switch: Switch | None, stamp: str) -> Verdicts | None:
        if known.report is None or known.lease is None or known.lease.verdicts is None:
            return None
        self._canary.observe(known.report, known.lease.verdicts)
        # An outage restarts the holder's time, since it could not have spoken either.
        if switch == Switch.UNINSTALL or not known.reachable:
            return None
        return self._canary.next_write(known.report, known.lease.verdicts, running=switch == Switch.RUN, stamp=stamp)

    def _probe_is_due(self, report: NodeReport, lease: LeaseView) -> bool:
        if not any(pod.trying or pod.state == State.APPLYING for pod in report.pods):
            return False
        return self._timers.reached(max(self._timers.due("probe", PROBE_SECONDS), lease.read_at + PROBE_SECONDS))

    def _gate_opens(self, known: Known) -> bool:
        if known.node is None or not known.node.gated:
            return False
        done = self._timers.lasted("gate", PATIENCE_SECONDS) or (known.report is not None and known.report.settled)
        return done and self._timers.reached(self._lifts.free_at)
