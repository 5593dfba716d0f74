"""The DaemonSet's revisions: what each changed from the one before, and how its rollout ended."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from podpatch.core.fleet.notices import who_and_when
from podpatch.core.fleet.status_json import JSON_VERSION, time_json
from podpatch.core.rollout.annotations import sources_digest
from podpatch.core.rollout.revisions import Sources, parse_revision
from podpatch.core.rollout.state import describe_failures, rollout_state
from podpatch.core.rollout.strategy import Strategy
from podpatch.core.rollout.verdicts import ChangeStatus
from podpatch.core.rollout.views import LeaseView
from podpatch.core.terminal import one_line, table, timestamp
from podpatch.errors import Refusal
from podpatch.patch.document import load_patches
from podpatch.patch.summary import Difference, patch_set_differences

MAX_CHANGES = 10  # of one revision, in the table


class DaemonSetRevision(NamedTuple):
    number: int
    created: datetime | None
    sources: Sources
    image: str  # the agent's
    strategy: Strategy


class HistoryEntry(NamedTuple):
    revision: DaemonSetRevision
    changes: tuple[Difference, ...]
    note: str  # what `changes` can't tell
    result: str  # passed, failed, rolled-back, in-progress, unfinished, invalid or unknown
    detail: str


def history(revisions: Sequence[DaemonSetRevision], lease: LeaseView) -> Iterator[HistoryEntry]:
    """`revisions` are oldest first."""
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
        note = "; ".join(notes) or ("" if changes else "no change to the patches")
        yield HistoryEntry(revision, changes, note, *_result(revision, lease, revision is revisions[-1]))


def changes_between(before: Sources, after: Sources) -> tuple[Difference, ...]:
    """Empty if either is invalid."""
    old, new = parse_revision(before), parse_revision(after)
    return patch_set_differences(old.patches, new.patches) if old and new else ()


def change_text(change: Difference) -> str:
    """Without values that may be secret, since this is often pasted into a ticket."""
    what = f"{change.field} changed" if change.sensitive else str(change)
    return one_line(f'{change.pod} {what} (patch "{change.patch}")')


def _result(revision: DaemonSetRevision, lease: LeaseView, current: bool) -> tuple[str, str]:
    digest = sources_digest(revision.sources)
    state = rollout_state(lease, digest, revision.strategy)
    statuses = {it.status for it in (lease.verdicts or {}).values() if it.patches == digest}
    if state.rollback:
        return "rolled-back", f"rolled back{who_and_when(state.rollback)}: {state.rollback.reason}".rstrip(": ")
    if state.failures:
        return "failed", describe_failures(state.failures)
    unfinished = "in-progress" if current else "unfinished"
    if digest in lease.rollouts and state.stage < revision.strategy.last_stage:
        return unfinished, f"reached {revision.strategy.stage_name(state.stage)}"
    if not statuses:  # no node has tried it, it needed no canary, or the Lease no longer has its verdict
        return "unknown", ""
    return "passed" if statuses == {ChangeStatus.PASSED} else unfinished, ""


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
            "changes": [_change_json(it) for it in entry.changes],
        }
        for entry in entries
    ]
    return {"version": JSON_VERSION, "revisions": revisions}


def _change_json(change: Difference) -> dict[str, Any]:
    shown = change._replace(before=None, after=None) if change.sensitive else change
    return shown._asdict() | {"sensitive": change.sensitive}
