"""The DaemonSet's revisions: what each changed from the one before, and how its rollout ended."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from podpatch.core.fleet.changes import MAX_CHANGES, change_text, changes_between
from podpatch.core.fleet.notices import who_and_when
from podpatch.core.fleet.rollout import RolloutView
from podpatch.core.fleet.status_json import JSON_VERSION, time_json
from podpatch.core.rollout.ledger import Phase, Rollout
from podpatch.core.rollout.permits import describe_failures
from podpatch.core.rollout.revisions import Revision, Sources
from podpatch.core.terminal import one_line, table, timestamp
from podpatch.errors import Refusal
from podpatch.patch.document import load_patches
from podpatch.patch.summary import Difference


class HistoryEntry(NamedTuple):
    revision: Revision
    changes: tuple[Difference, ...]
    note: str  # what `changes` can't tell
    result: str  # passed, failed, rolled-back, in-progress, unfinished, invalid or unknown
    detail: str


def history(rollout: RolloutView) -> Iterator[HistoryEntry]:
    revisions = [revision for revision in rollout.revisions if revision.number]
    last_valid: Sources = ()  # what the nodes kept running while the DaemonSet's patches were invalid
    for before, revision in zip([None, *revisions], revisions, strict=False):
        try:
            load_patches(revision.sources)
        except Refusal as refusal:
            yield HistoryEntry(revision, (), "", "invalid", one_line(str(refusal)))
            continue
        changes, last_valid = changes_between(last_valid, revision.sources), revision.sources
        notes = []
        if before is None and revision.number > 1:
            notes.append("no earlier revision is left, so all of its settings are listed")
        if before and before.image != revision.image:
            notes.append(f"agent image: {before.image} -> {revision.image}")
        note = "; ".join(notes) or ("" if changes else "no change to what the patches do")
        yield HistoryEntry(revision, changes, note, *_result(revision, rollout))


def _result(revision: Revision, view: RolloutView) -> tuple[str, str]:
    """Revisions whose patches do the same share one record."""
    rollout, is_desired = view.ledger.rollout(revision.digest), revision.digest == view.orders.desired
    if rollout.phase is Phase.ROLLED_BACK and rollout.rollback:
        return "rolled-back", f"rolled back{who_and_when(rollout.rollback)}: {rollout.rollback.reason}".rstrip(": ")
    if rollout.is_bad:
        return "failed", _how_it_failed(rollout)
    if rollout.completed_everywhere:
        return "passed", ""
    if rollout not in view.ledger.rollouts and not is_desired:
        return "unknown", ""
    strategy = revision.strategy
    reached = f"reached {strategy.stage_name(min(rollout.stage, strategy.last_stage))}" if strategy.stages else ""
    if rollout.phase is Phase.COMPLETE:
        reached = "a stage was skipped, and has not run it"
    return "in-progress" if is_desired else "unfinished", reached


def _how_it_failed(rollout: Rollout) -> str:
    failures = rollout.counted_failures
    what = describe_failures(failures) if failures else "halted"
    at = next((failure.at for failure in failures if failure.at), rollout.since)
    undone = "; the fleet was rolled back" if rollout.phase is Phase.ROLLED_BACK else ""
    return (f"{what} at {timestamp(at)}" if at else what) + undone


def history_table(entries: Sequence[HistoryEntry]) -> list[str]:
    rows = [("REVISION", "CREATED", "RESULT", "CHANGES")]
    for entry in entries:
        shown, left_out = entry.changes[:MAX_CHANGES], entry.changes[MAX_CHANGES:]
        more = f"... and {len(left_out):,} more; see -o json" if left_out else ""
        first, *rest = filter(None, [*map(change_text, shown), more, entry.note, entry.detail])
        number = f"{entry.revision.number} (current)" if entry is entries[-1] else str(entry.revision.number)
        created = entry.revision.created
        rows.append((number, timestamp(created) if created else "-", entry.result, first))
        rows += [("", "", "", line) for line in rest]
    return table(rows)


def history_json(entries: Sequence[HistoryEntry]) -> dict[str, Any]:
    revisions = [
        {
            "revision": entry.revision.number,
            "created": time_json(entry.revision.created),
            "current": entry is entries[-1],
            "image": entry.revision.image,
            "result": entry.result,
            "detail": entry.detail,
            "note": entry.note,
            "changes": [_change_json(change) for change in entry.changes],
        }
        for entry in entries
    ]
    return {"version": JSON_VERSION, "revisions": revisions}


def _change_json(change: Difference) -> dict[str, Any]:
    shown = change._replace(before=None, after=None) if change.sensitive else change
    return shown._asdict() | {"sensitive": change.sensitive}
