"""Where `podpatch rollback` goes, and whether it may go to the revision that the user names."""

from collections.abc import Iterator

from podpatch.core.digest import is_valid
from podpatch.core.fleet.changes import change_lines
from podpatch.core.fleet.rollout import RolloutView
from podpatch.core.fleet.status import Fleet
from podpatch.core.fleet.suggestions import Suggestions
from podpatch.core.terminal import printable
from podpatch.errors import Refusal


def chosen_target(rollout: RolloutView, number: int, force: bool, suggest: Suggestions) -> str:
    """The digest for --to-revision. Raises Refusal."""
    revisions = {revision.number: revision.digest for revision in rollout.revisions if revision.number}
    completed = [
        str(number)
        for number, digest in revisions.items()
        if rollout.has_completed(digest) and digest != rollout.orders.desired
    ]
    choices = f"These have completed: {', '.join(completed)}." if completed else "No earlier revision has completed."
    fix = f"{choices} `{suggest.podpatch('history')}` shows each."
    digest = revisions.get(number)
    if digest is None:
        raise Refusal(f"the DaemonSet has no revision {number}", fix)
    if digest == rollout.orders.desired:
        raise Refusal(f"revision {number} has the very patches that would be rolled back", fix)
    if not is_valid(digest):
        raise Refusal(f"the patches of revision {number} can't be read", fix)
    if rollout.ledger.rollout(digest).is_bad:
        raise Refusal(f"revision {number} was halted or rolled back, so no node may take it", fix)
    if not (rollout.has_completed(digest) or force):
        raise Refusal(f"revision {number} did not complete its rollout", f"{fix} To go there anyway, add --force.")
    return digest


def describe_rollback(fleet: Fleet) -> Iterator[str]:
    """For a fleet whose rollout includes the order. Raises Refusal if there is nowhere to go."""
    rollout, desired = fleet.rollout, fleet.rollout.orders.desired
    if fleet.ledger_is_lost:
        yield "The Lease has lost its ledger, so each node goes to the last completed revision that it remembers."
        return
    stages_by_target: dict[str, list[int]] = {}
    for stage in fleet.stages_with_nodes:
        stages_by_target.setdefault(rollout.known_good(stage), []).append(stage)
    if list(stages_by_target) == [desired]:
        raise Refusal(
            "the DaemonSet has no patches, and no earlier revision has completed, so nothing can be rolled back"
        )
    for target, stages in stages_by_target.items():
        where = f" in {', '.join(map(rollout.strategy.stage_name, stages))}" if len(stages_by_target) > 1 else ""
        why = "" if rollout.number_of(target) else ", since no earlier revision that is left has completed"
        yield printable(f"From {rollout.name_of(desired)} to {rollout.name_of(target)}{where}{why}:")
        yield from (f"    {line}" for line in change_lines(rollout, desired, target))
