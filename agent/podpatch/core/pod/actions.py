"""The actions that podpatch takes on a manifest: each is a state to save, and perhaps a file to write after that."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from podpatch.core.cluster_view import ApprovalStatus
from podpatch.core.network import ServicePort
from podpatch.core.pod import base, handover, restore
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.blockers.other_writer import count_repair
from podpatch.core.pod.changes import Candidate, content_hash_of, parse, revert_target
from podpatch.core.pod.checks import ANSWERS_HEALTHZ, SKIPPED_BY, check_for, services_before
from podpatch.core.pod.desired import Desired
from podpatch.core.pod.ids import CandidateKey, Uid
from podpatch.core.pod.observed import Observed
from podpatch.core.pod.phases import ActivePhase, Attempt, Checking, FinalPhase, Idle, Purpose, Starting
from podpatch.core.pod.restart import Restart, RestartKind
from podpatch.core.pod.state import KEPT_OUTPUTS, Output, PodState
from podpatch.core.pod.transitions import START_SECONDS, grace_seconds
from podpatch.manifest import stamp
from podpatch.manifest.pod import Manifest
from podpatch.patch.health import Skip


class FileWrite(NamedTuple):
    data: bytes
    mode: int


class Action(Struct, frozen=True):
    state: PodState | None  # None: podpatch no longer manages the pod
    write: FileWrite | None = None
    begins: Purpose | None = None  # of the attempt that this action begins
    ended: FinalPhase | None = None  # how the attempt before it ended
    gap: float | None = None  # a handover has just ended, after this many seconds
    blocker: Blocker | None = None


def write(restart: Restart, previous: bytes) -> Action:
    """Put the candidate on disk, and start an attempt."""
    _, candidate, observed, desired = restart
    purpose, state, config = _purpose(restart), restore.with_provider_uid(observed), desired.config
    if purpose is Purpose.REPAIR:
        state = count_repair(state, observed.now, config.max_repairs)
    imposed_mode = _imposed_mode(candidate, state)
    state = replace(state, forced=False, verified="", imposed_mode=imposed_mode, applied_change=candidate.change)
    if restart.kind is RestartKind.REVERT:
        state = replace(state, good=None)  # patches that the operator has reverted are not a fallback any more
    data, mode = candidate.manifest.data, mode_of(candidate, state)
    if not config.verify:
        state = replace(state, phase=Idle(), good=candidate.patch_set if candidate.change else state.good)
        state = state if candidate.restores_base else _with_output(state, candidate, Uid(""))
        return Action(state, FileWrite(data, mode), purpose)
    if candidate.restores_base:
        phase = restore.first_phase(_attempt_without_new_uid(restart, purpose, previous), candidate, observed)
        if isinstance(phase, Starting):
            data = handover.with_uid(candidate.manifest, phase.attempt.uid, observed.now, stamped=False)
        return Action(replace(state, phase=phase), FileWrite(data, mode), purpose)

    attempt = replace(_attempt(restart, purpose, previous), uid=observed.unused_uid, new_uid=True)
    state = _with_output(state, candidate, attempt.uid, unverified=bool(candidate.change) and not attempt.worked_before)
    data = handover.with_uid(candidate.manifest, attempt.uid, observed.now)
    return Action(replace(state, phase=Starting(attempt)), FileWrite(data, mode), purpose)


def confirm(restart: Restart) -> Action:
    """Start an attempt on a file that is right already, which restarts nothing."""
    _, candidate, observed, _ = restart
    attempt = replace(_attempt(restart, Purpose.CONFIRM, b""), uid=observed.file.uid)
    state = replace(observed.state, applied=candidate.patch_set, applied_change=candidate.change)
    return Action(replace(state, phase=Checking(attempt, observed.now)), begins=Purpose.CONFIRM)


def write_previous(previous: bytes, observed: Observed, desired: Desired) -> Action:
    """Write the exact bytes from before, uid and all, since a new uid does not free a kubelet that is stuck."""
    candidate = _as_candidate(parse(previous, observed.file.name), desired)
    restart = Restart(RestartKind.ROLLBACK, candidate, observed, desired)
    phase = Checking(_attempt_without_new_uid(restart, Purpose.ROLLBACK, previous), observed.now)
    state = replace(observed.state, phase=phase, applied=candidate.patch_set, applied_change=candidate.change)
    return Action(state, FileWrite(previous, mode_of(candidate, state)), Purpose.ROLLBACK)


def restart_for_edit(observed: Observed, desired: Desired) -> Action:
    """Give a hand-edited file a new uid, without which the kubelet would not run the edit."""
    file, uid = observed.file, observed.unused_uid
    edit = replace(_as_candidate(file.manifest, desired), patch_set=observed.state.applied, key=CandidateKey(""))
    attempt = _attempt(Restart(RestartKind.REPAIR, edit, observed, desired), Purpose.EDIT, file.manifest.data)
    phase = Starting(replace(attempt, uid=uid, new_uid=True))
    state = replace(_with_output(observed.state, edit, uid), phase=phase, verified="")
    return Action(state, FileWrite(handover.with_uid(file.manifest, uid, observed.now), file.mode), Purpose.EDIT)


def change_mode(restart: Restart) -> Action:
    _, candidate, observed, desired = restart
    drifted = candidate.mode is not None and observed.has_drifted_from(candidate)
    state = count_repair(observed.state, observed.now, desired.config.max_repairs) if drifted else observed.state
    state = replace(state, imposed_mode=_imposed_mode(candidate, state))
    file = FileWrite(observed.file.manifest.data, mode_of(candidate, state))
    return Action(state, file, Purpose.REPAIR if drifted else None)


def next_nudge(phase: ActivePhase, observed: Observed) -> FileWrite | None:
    """The next write of a handover, if one is due: a nudge until the pod starts, and then the final bytes."""
    attempt, file, starting = phase.attempt, observed.file, isinstance(phase, Starting)
    if restore.is_handover(attempt):
        manifest = parse(revert_target(observed.state), file.name)
        data = manifest.data
        if starting and base.is_output(file, observed.state):
            data = handover.with_uid(manifest, attempt.uid, _nudge_time(attempt, observed), stamped=False)
    elif attempt.new_uid and (starting or handover.is_nudged(file.manifest)):
        manifest = parse(observed.state.outputs[-1].data, file.name)
        data = handover.with_uid(manifest, attempt.uid, _nudge_time(attempt, observed) if starting else None)
    else:
        return None
    return None if data == file.manifest.data else FileWrite(data, file.mode)


def remove_nudge(observed: Observed) -> Action:
    """For a handover that was interrupted, and whose pod runs all the same."""
    file = observed.file
    return Action(observed.state, FileWrite(handover.with_uid(file.manifest, file.uid), file.mode))


def mode_of(candidate: Candidate, state: PodState) -> int:
    return state.mode if candidate.mode is None else candidate.mode


def _nudge_time(attempt: Attempt, observed: Observed) -> float:
    elapsed = observed.now - attempt.began
    period = 0.2 if elapsed < 120 else 2  # after that long the kubelet is probably not running, so write less
    return attempt.began + elapsed // period * period


def _imposed_mode(candidate: Candidate, state: PodState) -> int | None:
    # A mode that an earlier patch set is remembered until the file is seen without it. Otherwise, if the agent died
    # between saving the state and writing the file, the next would take that mode for the base's.
    return state.imposed_mode if candidate.mode is None else candidate.mode


def _purpose(restart: Restart) -> Purpose:
    if restart.candidate.restores_base:
        return Purpose.RESTORE
    applied, state = restart.desired.applied, restart.observed.state
    leaves_failed_patches = applied and restart.observed.is_on_disk(applied) and state.failure_by_key(applied.key)
    goes_back = restart.kind is RestartKind.ROLLBACK or leaves_failed_patches
    if goes_back and restart.candidate is not restart.desired.target:
        return Purpose.ROLLBACK
    return Purpose.REPAIR if restart.observed.has_drifted_from(restart.candidate) else Purpose.CHANGE


def _with_output(state: PodState, candidate: Candidate, uid: Uid, unverified: bool = False) -> PodState:
    others = (output for output in state.outputs if output.content_hash != candidate.content_hash)
    outputs = (*others, Output(candidate.content_hash, uid, candidate.manifest.data, unverified))
    return replace(state, outputs=outputs[-KEPT_OUTPUTS:], applied=candidate.patch_set)


def _as_candidate(manifest: Manifest, desired: Desired) -> Candidate:
    """These exact bytes, with the patches and checks of the candidate that has the same content, if there is one."""
    content_hash = content_hash_of(manifest)
    # Fallbacks first: the target may be the same manifest with checks that have not passed.
    if known := next(
        (
            candidate
            for candidate in (*desired.fallbacks, *desired.candidates)
            if candidate.content_hash == content_hash
        ),
        None,
    ):
        return replace(known, manifest=manifest)
    return Candidate(manifest=manifest, content_hash=content_hash, key=CandidateKey(""))


def _attempt(restart: Restart, purpose: Purpose, previous: bytes) -> Attempt:
    _, candidate, observed, desired = restart
    state, health = observed.state, candidate.health
    status = desired.config.approval_status(candidate) if candidate.change else None
    worked_before = candidate.key in state.passed and (observed.has_passed(candidate) or not candidate.change)
    on_trial = _is_on_trial(restart, purpose) and not worked_before
    checks = candidate.checks if on_trial else ()
    soak = health.canary_soak if status is ApprovalStatus.CANARY else health.soak
    # What has passed needs no soak, unless the pod has no check, which makes the soak the only proof.
    if (worked_before or status is ApprovalStatus.APPROVED) and check_for(candidate.manifest, checks):
        soak = 0
    # Known-good patches start even on a pod that does not work, and are not blamed if it still doesn't afterwards.
    known_good = candidate is desired.target and bool(candidate.change) and restart.is_known_good
    return Attempt(
        purpose=purpose,
        key=candidate.key,
        change=candidate.change,
        content_hash=candidate.content_hash,
        uid=Uid(stamp.uid(candidate.manifest.pod)),
        new_uid=False,
        previous=previous,
        boot=state.boot,
        began=observed.now,
        timeout=health.timeout,
        soak=soak,
        checks=checks,
        passed_before=_checks_passed_before(restart) if purpose is Purpose.CHANGE else (),
        failure_threshold=health.failure_threshold,
        baseline=_baseline(restart, on_trial),
        on_trial=on_trial,
        services=_services(restart) if purpose is Purpose.CHANGE else (),
        cluster_cidr=_cluster_cidr_before(restart) if on_trial else None,
        pod_cidrs=desired.config.cluster.network.pod_cidrs,
        worked_before=worked_before,
        passed_elsewhere=status is ApprovalStatus.APPROVED and not observed.has_passed(candidate),
        unhealthy_before=known_good and bool(observed.problem) and not observed.file_is_unverified,
    )


def _is_on_trial(restart: Restart, purpose: Purpose) -> bool:
    """A patch's checks judge it once. A reboot, a new image or a new node must not lose it for a deleted Service."""
    candidate, config = restart.candidate, restart.config
    if not candidate.change or purpose in (Purpose.ROLLBACK, Purpose.EDIT):
        return False
    has_completed = config.approval_status(candidate) is ApprovalStatus.APPROVED and not config.cluster.baking
    return not has_completed and candidate.change != restart.desired.last_good.change


def _baseline(restart: Restart, on_trial: bool) -> frozenset[str]:
    observed, interrupted = restart.observed, restart.observed.state.attempt
    waived = {ability for ability, name in SKIPPED_BY.items() if name in restart.candidate.health.skip}
    # After a reboot the provider's pod answers there, though patches that were judged long ago may have moved the port.
    waived |= set() if on_trial else {ANSWERS_HEALTHZ}
    return (observed.baseline | (interrupted.baseline if interrupted else frozenset())) - waived


def _services(restart: Restart) -> tuple[ServicePort, ...]:
    probe, interrupted = restart.observed.probe, restart.observed.state.attempt
    if interrupted and interrupted.change == restart.candidate.change:
        return interrupted.services
    compares = services_before(restart.candidate, restart.desired) and not restart.is_known_good
    return probe.traffic.working if probe and compares else ()


def _cluster_cidr_before(restart: Restart) -> str | None:
    probe, interrupted = restart.observed.probe, restart.observed.state.attempt
    if Skip.CLUSTER_CIDR in restart.candidate.health.skip:
        return None
    if interrupted and interrupted.change == restart.candidate.change:
        return interrupted.cluster_cidr
    return (probe and probe.cluster_cidr) or ""


def _checks_passed_before(restart: Restart) -> tuple[str, ...]:
    probe = restart.observed.probe
    return tuple(url for url in restart.candidate.checks if probe and probe.upcoming.get(url))


def _attempt_without_new_uid(restart: Restart, purpose: Purpose, previous: bytes) -> Attempt:
    """Without a new uid there is no sign of the start, so the timeout also covers the stop and the back-off."""
    attempt = _attempt(restart, purpose, previous)
    timeout = attempt.timeout + grace_seconds(restart.observed.file.manifest) + START_SECONDS
    return replace(attempt, timeout=timeout)
