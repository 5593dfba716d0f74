"""A node's side of a wave: it asks, claims a wave that includes it, and confirms that claim. See waves.py."""

import math
from collections.abc import Hashable, Mapping

from msgspec.structs import replace

from podpatch.core.rollout.ledger import Ledger, Move, Wave
from podpatch.core.rollout.pacing import Timers, share
from podpatch.core.rollout.report_annotation import Claim, ReportAnnotation, Request
from podpatch.core.rollout.views import NodeView
from podpatch.core.rollout.waves import includes

SECONDS_PER_NODE = 0.002  # a large wave's claims are spread over this much time for each of its nodes
MOST_CLAIM_DELAY = 10.0  # well within the time that the coordinator waits for a claim


class Turn:
    def __init__(self, node: str, timers: Timers, stored: ReportAnnotation) -> None:
        """An agent goes on with the request and the claim that the one before it has left on the Node."""
        self.request, self.claim = stored.request, stored.claim
        self.needs_read = False
        self._node, self._timers = node, timers
        self._is_confirmed = False
        self._claim_due: dict[int, float] = {}  # by the number of the wave that includes the node
        self._claim_stored_at = math.inf
        self._as_stored: Hashable = None
        self._stored_in = 0  # the Node's version from which on the coordinator could see the request as it is now

    @property
    def joined(self) -> tuple[int, Move] | None:
        claim = self.claim
        return (claim.wave, claim.move) if claim and claim.changing and self._is_confirmed else None

    def confirm(self, ledger: Ledger, stored: ReportAnnotation, lease_read_at: float) -> None:
        """A claim holds if its wave is still open in a read of the Lease that began after the claim was stored."""
        self.needs_read = False
        if self.claim is None or not self.claim.changing or self._is_confirmed or stored.claim != self.claim:
            return
        self._claim_stored_at = min(self._claim_stored_at, self._timers.now)
        wave = self._claimed_wave(ledger)
        if wave and not wave.closed_in:
            self._is_confirmed = lease_read_at >= self._claim_stored_at
            self.needs_read = not self._is_confirmed

    def update(
        self, ledger: Ledger, node: NodeView, stored: ReportAnnotation, asked: Mapping[Move, float], *, is_busy: bool
    ) -> None:
        """`asked` are the moves that the node's pods are ready for, each with the longest that it can take."""
        as_stored = (stored.request, stored.boot_id, node.reachable_since)
        if as_stored != self._as_stored:
            self._as_stored, self._stored_in = as_stored, node.version
        if self.claim and self.claim.changing:
            wave = self._claimed_wave(ledger)
            may_start = self.claim.move in asked and wave is not None and (self._is_confirmed or not wave.closed_in)
            if is_busy or may_start:
                return
            self.claim = replace(self.claim, changing=False)
        if not asked:
            self.request = None
            return
        if self.request is None or self.request.move not in asked or self._has_expired(self.request, ledger):
            move = next(iter(asked))
            self.request = Request(move, ledger.waves, asked[move])
        elif wave := next((wave for wave in ledger.open_waves if includes(wave, self._node, self.request)), None):
            self._answer(wave, self.request, ledger, node, stored)

    def _answer(self, wave: Wave, request: Request, ledger: Ledger, node: NodeView, stored: ReportAnnotation) -> None:
        was_read = stored.request == request and (bool(wave.node) or self._stored_in <= wave.nodes_version)
        if wave.closed_in or not was_read or node.reachable_since is None:
            self.request = replace(request, after_wave=ledger.waves)  # so that the wave does not wait for this node
            return
        delay = min(MOST_CLAIM_DELAY, (wave.size - 1) * SECONDS_PER_NODE) * share(self._node, -wave.number)
        self._claim_due = {wave.number: self._claim_due.get(wave.number, self._timers.now + delay)}
        if self._timers.reached(self._claim_due[wave.number]):
            self.request, self.claim = None, Claim(wave.number, request.move, changing=True)
            self._is_confirmed, self._claim_stored_at = False, math.inf

    def _claimed_wave(self, ledger: Ledger) -> Wave | None:
        claim = self.claim
        waves = (wave for wave in ledger.open_waves if not ledger.is_from_before_retry(wave))
        return next((wave for wave in waves if claim and claim.wave == wave.number), None)

    @staticmethod
    def _has_expired(request: Request, ledger: Ledger) -> bool:
        """The ledger has fewer waves than the node has seen if it was begun anew."""
        return not ledger.oldest_request <= request.after_wave <= ledger.waves
