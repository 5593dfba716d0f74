"""The quick bound of the model check, and each invariant broken on purpose. `make model-check` has the full bound."""

from datetime import timedelta

import pytest

from podpatch.core.digest import NO_PATCHES
from podpatch.core.fleet import status
from podpatch.core.fleet.node_status import DerivedState
from podpatch.core.rollout import assignment, coordinator, waves
from podpatch.core.rollout.ledger import Ledger
from tests.model import events
from tests.model.bounds import QUICK
from tests.model.search import Bound, Violation, explore


@pytest.mark.parametrize("name", QUICK)
def test_the_invariants_hold(name):
    assert explore(QUICK[name]) > 100


def history_of_violation(invariant, bound):
    with pytest.raises(Violation, match=f"^invariant {invariant}: ") as found:
        explore(bound)
    return [line.split(". ")[1] for line in str(found.value).splitlines()[1::2]]


def test_it_finds_a_node_that_takes_halted_patches(monkeypatch):
    monkeypatch.setattr(assignment, "_refusal", lambda ledger, move: None)
    monkeypatch.setattr(waves, "is_allowed", lambda ledger, move: True)
    history = history_of_violation(1, Bound(("apply crashing",), stages=(0, 0, 1)))
    assert history[-3:] == ["a fails crashing", "a writes the ledger", "b starts crashing"]


def test_it_finds_a_rollback_to_patches_that_never_ran(monkeypatch):
    def newest_not_bad(ledger, stage, available):
        return next((rollout.digest for rollout in reversed(ledger.rollouts) if not rollout.is_bad), NO_PATCHES)

    monkeypatch.setattr(Ledger, "known_good", newest_not_bad)
    after = ("freeze --all", "apply crashing", "apply bad", "rollback", "resume --all")
    assert history_of_violation(2, Bound(after))[-1].endswith("starts crashing")


def test_it_finds_a_later_stage_without_a_canary(monkeypatch):
    has_passed = Ledger.has_passed
    monkeypatch.setattr(Ledger, "has_passed", lambda ledger, move: move.stage > 0 or has_passed(ledger, move))
    monkeypatch.setattr(waves, "_forward_size", lambda ledger, orders, waiting, room, now: room)
    assert history_of_violation(3, Bound(("apply bad",), max_unavailable=2))[-2:] == ["b starts bad", "c starts bad"]


def test_it_finds_a_freeze_that_ends_with_the_lease(monkeypatch):
    monkeypatch.setattr(assignment, "fleet_stops", lambda ledger, orders: orders.stops)
    history = history_of_violation(4, Bound(("freeze --all", "apply bad"), faults=1, kinds=(events.lease_deleted,)))
    assert (history[1], history[-1]) == ("the Lease is deleted", "a starts bad")


def test_it_finds_a_wave_that_waits_for_a_node_without_an_agent(monkeypatch):
    monkeypatch.setattr(waves, "CLAIM_WAIT", timedelta(days=1))
    assert "a loses its agent" in history_of_violation(5, Bound(("apply bad",), faults=1, kinds=(events.agent_lost,)))


def test_it_finds_writes_that_never_end(monkeypatch):
    advance = coordinator.advance

    def restless(ledger, *rest):
        new = advance(ledger, *rest)
        return coordinator.replace(new, last_order="" if ledger.last_order else "again")

    monkeypatch.setattr(coordinator, "advance", restless)
    with pytest.raises(Violation, match="invariant 5: the last 2 steps can repeat for ever"):
        explore(Bound(()))


def test_it_finds_a_status_that_overlooks_an_unreachable_node(monkeypatch):
    monkeypatch.setattr(status, "UP_TO_DATE", status.UP_TO_DATE | {DerivedState.UNKNOWN})
    history = history_of_violation(6, Bound(("apply bad",), faults=1, kinds=(events.node_unreachable,)))
    assert any(step.endswith("is unreachable") for step in history)
