"""The next action for one static pod. The loop observes the node, calls next_action, and carries the result out."""

from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.digest import digest_of
from podpatch.core.pod import actions, base, handover, late_failures, restore
from podpatch.core.pod.actions import Action, FileWrite
from podpatch.core.pod.changes import Candidate, content_hash_of, parse, revert_target
from podpatch.core.pod.choose import choose
from podpatch.core.pod.desired import Desired, desired_for
from podpatch.core.pod.gate import blockers_of
from podpatch.core.pod.listing import ManifestFile
from podpatch.core.pod.observed import LogTail, Observed
from podpatch.core.pod.phases import (
    ActivePhase,
    Attempt,
    Checking,
    Failed,
    FinalPhase,
    Idle,
    Inconclusive,
    Purpose,
    Soaking,
    Verified,
)
from podpatch.core.pod.restart import Restart, RestartKind
from podpatch.core.pod.results import record_failure, record_pass
from podpatch.core.pod.state import PodState
from podpatch.core.pod.transitions import deadline_of, next_phase, without_healthz
from podpatch.core.report import Outcome, State
from podpatch.manifest import stamp

# A soak of patches that are no longer desired is finished if at most this much is left: ending it costs a restart.
OBSOLETE_SOAK_SECONDS = 60


def next_action(observed: Observed, desired: Desired) -> Action:
    phase = observed.state.phase
    if isinstance(phase, Idle):
        state = late_failures.follow(observed, desired)
        if state != observed.state:
            observed, desired = replace(observed, state=state), desired_for(state, desired.config)
        return _converge(observed, desired, observed.file.manifest.data)

    attempt = phase.attempt
    if attempt.boot != observed.state.boot or not desired.config.verify:
        # After a reboot a higher restart count is no crash, and the deadlines mean nothing.
        return _interrupted(attempt, _idle(observed), desired, "the node rebooted")
    if not (observed.attempt_is_on_disk or restore.has_exact_bytes(attempt, observed)):
        return _interrupted(attempt, observed, desired, "another writer changed the manifest")
    if _is_superseded(attempt, observed, desired) or _is_obsolete_soak(phase, observed, desired):
        return _interrupted(attempt, observed, desired, "a newer change overtook it")
    if _outlasts_the_agent(phase, observed, desired):
        return _interrupted(attempt, observed, desired, "podpatch was told to stop")

    if desired.config.cluster.network.deleting:
        phase = without_healthz(phase)
    result = next_phase(phase, observed, desired.config.cluster.api_reachable)
    if isinstance(result, ActivePhase):
        action = Action(replace(observed.state, phase=result), actions.next_nudge(result, observed))
    else:
        action = replace(_end_attempt(result, attempt, observed, desired), ended=result)
    first_success = isinstance(phase, Checking) and isinstance(result, Soaking | Verified)
    if first_success and attempt.new_uid and observed.probe:
        return replace(action, gap=observed.probe.at - attempt.began)
    return action


def after_internal_error(state: PodState, file: ManifestFile, error: str) -> Action:
    """Take unverified patches off the disk when next_action itself has raised. This relies on as little as it can."""
    origin, attempt = base.origin_of(file, state), state.attempt
    if origin is None or not origin.unverified:
        return Action(state)
    previous = attempt.previous if attempt and attempt.previous != file.manifest.data else b""
    if attempt:
        # The error may not be the patches' fault, so only the second one counts against them.
        failed = Failed(Outcome.UNHEALTHY, error)
        result = failed if state.retried == attempt.key else Inconclusive("the pod could not be checked", failed)
        state = record_failure(state, attempt, result, LogTail())
    return Action(state, FileWrite(previous or revert_target(state), file.mode), Purpose.ROLLBACK)


def _is_superseded(attempt: Attempt, observed: Observed, desired: Desired) -> bool:
    """Whether the target is now the base or patches that have passed. Going back to those interrupts the attempt."""
    target = desired.target
    if not isinstance(target, Candidate) or desired.config.switch is Switch.PAUSE:
        return False
    if target.restores_base:
        goes_back = attempt.purpose is not Purpose.RESTORE and not observed.is_on_disk(target)
    else:
        goes_back = target.key != attempt.key and target.key in observed.state.passed
    restart = choose(observed, desired).restart if goes_back else None
    return restart is not None and restart.candidate is target


def _is_obsolete_soak(phase: ActivePhase, observed: Observed, desired: Desired) -> bool:
    """Whether a long soak of patches that are no longer desired is holding up newer ones."""
    if not (isinstance(phase, Soaking) and phase.attempt.change and isinstance(desired.target, Candidate)):
        return False
    if desired.config.cluster.api_reachable is False or any(
        candidate.key == phase.attempt.key for candidate in desired.candidates
    ):
        return False
    return deadline_of(phase) > observed.now + OBSOLETE_SOAK_SECONDS


def _outlasts_the_agent(phase: ActivePhase, observed: Observed, desired: Desired) -> bool:
    """Whether an agent that is stopping has no time left to verify a change. The next agent may never start."""
    stop_by = desired.config.cluster.stop_by
    if stop_by is None or not observed.file_is_unverified or phase.attempt.purpose is Purpose.ROLLBACK:
        return False
    return observed.now >= stop_by or (isinstance(phase, Soaking) and deadline_of(phase) > stop_by)


def _interrupted(attempt: Attempt, observed: Observed, desired: Desired, why: str) -> Action:
    # A bad file is nothing to roll back to, so the next attempt inherits what ran before this one.
    file_is_bad = observed.file_is_unverified or observed.file_has_failed
    action = _converge(
        observed, desired, attempt.previous if attempt.previous and file_is_bad else observed.file.manifest.data
    )
    return replace(action, ended=Inconclusive(why))


def _end_attempt(result: FinalPhase, attempt: Attempt, observed: Observed, desired: Desired) -> Action:
    """Record how the attempt ended, and start the rollback in the same pass if one is needed."""
    if isinstance(result, Verified):
        state = record_pass(observed, attempt, result)
    else:
        state = record_failure(observed.state, attempt, result, observed.log_tail)
        state = late_failures.after_failed_attempt(attempt, replace(observed, state=state), desired)
    observed, desired = replace(observed, state=state), desired_for(state, desired.config)

    failed = result.roll_back if isinstance(result, Inconclusive) else result
    if not isinstance(failed, Failed):
        return _converge(observed, desired, observed.file.manifest.data)
    if failed.outcome is Outcome.NOT_STARTED and attempt.key and _may_write_previous(attempt.previous, observed):
        return actions.write_previous(attempt.previous, observed, desired)
    return _converge(observed, desired, attempt.previous or observed.file.manifest.data)


def _may_write_previous(data: bytes, observed: Observed) -> bool:
    """The previous bytes are written again only if they have not failed, and would undo no hand edit."""
    manifest, state = parse(data, observed.file.name), observed.state
    content_hash = content_hash_of(manifest)
    unverified = any(output.content_hash == content_hash and output.unverified for output in state.outputs)
    unedited = data == state.base or stamp.annotated_hash(manifest.pod) == content_hash
    return unedited and not unverified and not state.has_failed(content_hash)


def _converge(observed: Observed, desired: Desired, previous: bytes) -> Action:
    """With no attempt to go on with, move towards the best candidate that the gate lets through.

    `previous` is the manifest to put back if the kubelet does not start the new one.
    """
    restart, blocker = choose(observed, desired)
    unverified = observed.file_is_unverified and desired.config.verify
    if restart:
        # An interrupted attempt has left the right manifest on disk, but it needs a new instance to be verified.
        starts_over = unverified and not observed.failure_of(restart.candidate)
        if starts_over or not observed.is_on_disk(restart.candidate):
            return replace(actions.write(_without_rolled_back_pass(restart), previous), blocker=blocker)
        return replace(_when_on_disk(restart._replace(observed=_idle(observed))), blocker=blocker)

    # podpatch's own uid keeps the kubelet from running a hand edit, so even a paused agent replaces that uid.
    observed = _idle(observed)
    edit_is_ignored = observed.file_is_edited and base.has_generated_uid(observed.file, observed.state)
    if edit_is_ignored and desired.config.verify and not unverified:
        restart = Restart(RestartKind.REPAIR, desired.provider, observed, desired)
        # Only a blocker that reports `waiting` holds this back. A pause or a back-off does not.
        waits = next((blocker for blocker in blockers_of(restart) if blocker.state is State.WAITING), None)
        if waits is None:
            return replace(actions.restart_for_edit(observed, desired), blocker=blocker)
        blocker = waits
    return Action(observed.state, blocker=blocker)


def _without_rolled_back_pass(restart: Restart) -> Restart:
    """Patches that the node leaves for a rollback must prove themselves again after `retry`."""
    left, state = restart.desired.applied, restart.observed.state
    if left is None or left.change == restart.candidate.change:
        return restart
    if digest_of(left.patch_set.sources) not in restart.config.rolled_back:
        return restart
    passed = tuple(key for key in state.passed if key not in (left.key, left.change))
    return restart._replace(observed=replace(restart.observed, state=replace(state, passed=passed)))


def _when_on_disk(restart: Restart) -> Action:
    """The right manifest is on disk. What may be left is to set its mode, verify the pod, and remove a nudge."""
    _, candidate, observed, desired = restart
    state = observed.state
    if observed.file.mode != actions.mode_of(candidate, state) and not observed.is_contested:
        return actions.change_mode(restart)
    never_touched = candidate.restores_base and not state.outputs
    if desired.config.verify and not never_touched and not observed.is_verified(candidate):
        return actions.confirm(restart) if observed.problem == "" else Action(state)
    if candidate.restores_base:
        return Action(None)
    if handover.is_nudged(observed.file.manifest):
        return actions.remove_nudge(observed)
    if candidate is desired.target:
        patch_set = candidate.patch_set
        state = replace(state, forced=False, good=patch_set, applied=patch_set, applied_change=candidate.change)
    return Action(state)


def _idle(observed: Observed) -> Observed:
    return replace(observed, state=replace(observed.state, phase=Idle()))
