"""The writes that podpatch makes, each with the record that must be saved before it."""

from dataclasses import replace as with_fields

from msgspec.structs import replace

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.pod import handover
from podpatch.core.pod.changes import Candidate, parse
from podpatch.core.pod.checks import check_for
from podpatch.core.pod.choose import BACKOFF_SECONDS, REPAIR_WINDOW, is_contested
from podpatch.core.pod.facts import Step, Write
from podpatch.core.pod.situation import Situation
from podpatch.core.pod.state import KEPT_OUTPUTS, Output, PodState, Purpose, Trial
from podpatch.core.pod.trial import START_SECONDS, grace_seconds
from podpatch.manifest import stamp
from podpatch.manifest.pod import Manifest


def write(candidate: Candidate, now: Situation, previous: bytes) -> Step:
    """Puts the candidate on disk, and starts its trial."""
    purpose = _purpose(candidate, now)
    record = replace(_counted(now) if purpose is Purpose.REPAIR else now.record, forced=False, verified="")
    record = replace(record, applied_change=candidate.change, imposed_mode=_imposed(candidate, record))
    data, mode = candidate.manifest.data, mode_of(candidate, record)
    if not now.wanted.verify:
        record = replace(record, trial=None, good=candidate.recipe if candidate.change else record.good)
        return Step(record if candidate.exact else _with_output(record, candidate, ""), Write(data, mode), purpose)
    if candidate.exact:
        return Step(replace(record, trial=_plain_trial(candidate, now, purpose, previous)), Write(data, mode), purpose)

    uid, unproven = now.seen.unused_uid, bool(candidate.change) and candidate.key not in record.proven
    trial = replace(_trial(candidate, now, purpose, previous), uid=uid, minted=True, restarts=0)
    record = replace(_with_output(record, candidate, uid, unproven), trial=trial)
    return Step(record, Write(handover.pinned(candidate.manifest, uid, now.seen.now), mode), purpose)


def give_new_uid(now: Situation) -> Step:
    """Makes a hand edit take effect as it stands, though we may not patch it."""
    file, uid = now.file, now.seen.unused_uid
    edit = with_fields(_as_candidate(file.manifest, now), recipe=now.record.applied)
    trial = replace(_trial(edit, now, Purpose.EDIT, file.manifest.data), key="", uid=uid, minted=True, restarts=0)
    record = replace(_with_output(now.record, edit, uid), trial=trial, verified="")
    return Step(record, Write(handover.pinned(file.manifest, uid, now.seen.now), file.mode), Purpose.EDIT)


def put_back(previous: bytes, now: Situation) -> Step:
    """The exact bytes from before, uid and all: a fresh uid does not free a kubelet that is stuck."""
    candidate = _as_candidate(parse(previous, now.file.name), now)
    trial = _plain_trial(candidate, now, Purpose.ROLLBACK, previous)
    record = replace(now.record, trial=trial, applied=candidate.recipe, applied_change=candidate.change)
    return Step(record, Write(previous, mode_of(candidate, record)), Purpose.ROLLBACK)


def confirm(candidate: Candidate, now: Situation) -> Step:
    """Starts the trial of a file that is right already, and so restarts nothing."""
    trial = _trial(candidate, now, Purpose.CONFIRM, b"")
    trial = replace(trial, uid=now.file.uid, started=now.seen.now)
    return Step(replace(now.record, trial=trial, applied_change=candidate.change), begins=Purpose.CONFIRM)


def drop_nudge(now: Situation) -> Step:
    """For a handover that was cut short, and whose pod runs all the same."""
    return Step(now.record, Write(handover.pinned(now.file.manifest, now.file.uid), now.file.mode))


def change_mode(candidate: Candidate, now: Situation) -> Step:
    undone = candidate.mode is not None and now.is_undone(candidate)
    record = replace(_counted(now) if undone else now.record, imposed_mode=_imposed(candidate, now.record))
    return Step(record, Write(now.file.manifest.data, mode_of(candidate, record)), Purpose.REPAIR if undone else None)


def nudge(trial: Trial, now: Situation) -> Write | None:
    """The next write of a handover, if one is due: a nudge until the pod starts, and then the final bytes."""
    if not trial.minted or not (trial.started is None or handover.is_nudged(now.file.manifest)):
        return None
    # A kubelet that has not acted for long is stopped, and need not be hurried.
    period = 0.2 if now.seen.now - trial.began < 120 else 2
    beat = trial.began + (now.seen.now - trial.began) // period * period
    output = parse(now.record.outputs[-1].data, now.file.name)
    data = handover.pinned(output, trial.uid, beat if trial.started is None else None)
    return None if data == now.file.manifest.data else Write(data, now.file.mode)


def mode_of(candidate: Candidate, record: PodState) -> int:
    return record.mode if candidate.mode is None else candidate.mode


def soak_seconds(candidate: Candidate, now: Situation) -> float:
    permit = now.permit(candidate.change)
    leave = permit.status if permit else None
    has_passed = candidate.key in now.record.proven or leave is ApprovalStatus.APPROVED
    # For a pod with no check, the soak is the only proof.
    if has_passed and check_for(candidate.manifest, candidate.health.url):
        return 0
    return candidate.health.canary_soak if leave is ApprovalStatus.CANARY else candidate.health.soak


def _imposed(candidate: Candidate, record: PodState) -> int | None:
    # The old one is kept until the file is seen without it, lest a kill in between make it the base's mode.
    return record.imposed_mode if candidate.mode is None else candidate.mode


def _purpose(candidate: Candidate, now: Situation) -> Purpose:
    if candidate.exact:
        return Purpose.RESTORE
    if now.file_has_failed and candidate is not now.plan.wanted:
        return Purpose.ROLLBACK
    return Purpose.REPAIR if now.is_undone(candidate) else Purpose.CHANGE


def _counted(now: Situation) -> PodState:
    time, limit = now.seen.now, now.wanted.max_repairs
    if not limit:
        return now.record
    repairs = (*(it for it in now.record.repairs if it > time - REPAIR_WINDOW), time)
    if len(repairs) < limit:
        return replace(now.record, repairs=repairs)
    earlier = now.record.contested[-1:] if is_contested(now) else ()
    contested = (*earlier, now.record.applied_change)
    return replace(now.record, repairs=(), backoff_until=time + BACKOFF_SECONDS, contested=contested)


def _with_output(record: PodState, candidate: Candidate, uid: str, unproven: bool = False) -> PodState:
    others = (it for it in record.outputs if it.mark != candidate.revision)
    outputs = (*others, Output(candidate.revision, uid, candidate.manifest.data, unproven))
    return replace(record, outputs=outputs[-KEPT_OUTPUTS:], applied=candidate.recipe)


def _as_candidate(manifest: Manifest, now: Situation) -> Candidate:
    revision = stamp.revision(manifest.pod)
    known = next((it for it in now.plan.candidates if it.revision == revision), None)
    return with_fields(known, manifest=manifest) if known else Candidate(manifest=manifest, revision=revision, key="")


def _trial(candidate: Candidate, now: Situation, purpose: Purpose, previous: bytes) -> Trial:
    return Trial(
        purpose=purpose,
        key=candidate.key,
        change=candidate.change,
        revision=candidate.revision,
        uid=stamp.uid(candidate.manifest.pod),
        minted=False,
        previous=previous,
        boot=now.seen.boot,
        began=now.seen.now,
        url=candidate.health.url,
        timeout=candidate.health.timeout,
        soak=soak_seconds(candidate, now),
        worked_before=candidate.key in now.record.proven,
        passed_elsewhere=now.has_passed(candidate) and candidate.change not in now.record.proven,
        unwell_before=_skips_health_check(candidate, now) and bool(now.complaint),
    )


def _skips_health_check(candidate: Candidate, now: Situation) -> bool:
    """A change that has passed starts even on a pod that does not work."""
    return candidate is now.plan.wanted and now.has_passed(candidate) and not now.file_is_unproven


def _plain_trial(candidate: Candidate, now: Situation, purpose: Purpose, previous: bytes) -> Trial:
    """With no handover there is no sign of the start, so the timeout has to cover the kubelet's usual gap."""
    trial = _trial(candidate, now, purpose, previous)
    return replace(trial, started=trial.began, timeout=trial.timeout + grace_seconds(now.file.manifest) + START_SECONDS)
