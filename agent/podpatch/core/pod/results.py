"""What the end of an attempt leaves in the pod's state."""

from collections.abc import Iterator

from msgspec.structs import replace

from podpatch.core.pod.changes import parse
from podpatch.core.pod.ids import ContentHash
from podpatch.core.pod.observed import LogTail, Observed, verified_token
from podpatch.core.pod.phases import Attempt, Failed, Idle, Inconclusive, Purpose, Verified
from podpatch.core.pod.state import KEPT_PASSES, Failure, PodState, Probation, Run
from podpatch.core.report import Outcome
from podpatch.manifest.pod import Manifest
from podpatch.patch.fields import get


def record_pass(observed: Observed, attempt: Attempt, result: Verified) -> PodState:
    state = observed.state
    if not attempt.key:
        return replace(state, phase=Idle())
    keys = (attempt.key, attempt.change) if attempt.change else (attempt.key,)
    failures = (
        _confirmed(failure, result) for failure in state.failures if failure.content_hash != attempt.content_hash
    )
    if attempt.on_trial:
        probation = Probation(key=attempt.key, boot=state.boot, since=observed.now)
        state = replace(state, earlier=state.good, probation=probation)
    return replace(
        _with_output_unverified(state, attempt, False),
        phase=Idle(),
        verified=verified_token(attempt.uid, attempt.key),
        verified_at=observed.time_of_day,
        proof=result.proof,
        rebooted=False,
        interrupted_repairs=0,
        good=state.applied if attempt.change else state.good,
        passed=(*(key for key in state.passed if key not in keys), *keys)[-KEPT_PASSES:],
        failures=tuple(failure for failure in failures if not failure.inconclusive),
        retried=None if state.retried == attempt.key else state.retried,
        run=_new_run(observed, attempt),
    )


def _confirmed(failure: Failure, rollback: Verified) -> Failure:
    """Services that work again after the rollback were broken by the change. Others went down by themselves."""
    if rollback.open_services.isdisjoint(failure.lost_services):
        return failure
    return replace(failure, inconclusive=False, lost_services=())


def _new_run(observed: Observed, attempt: Attempt) -> Run | None:
    if (instance := observed.instance) is None:
        return None
    restarts = 1 if attempt.restarts else 0
    return Run(
        uid=instance.uid,
        boot=attempt.boot,
        since=observed.now,
        last_log=instance.restarts,
        restarts=restarts,
        quiet_since=observed.now,
    )


def record_failure(state: PodState, attempt: Attempt, result: Failed | Inconclusive, log: LogTail) -> PodState:
    failed = result if isinstance(result, Failed) else result.roll_back
    state = replace(state, phase=Idle())
    if failed is None or not attempt.key:
        return state
    inconclusive = isinstance(result, Inconclusive)
    # The fault may be in the patches' checks and not in the manifest: if the attempt only added checks to a running
    # pod, or if the pod ran and failed one. Then no hash is recorded, so the manifest may pass with other checks.
    only_new_checks = attempt.purpose is Purpose.CONFIRM and bool(attempt.change) and not attempt.worked_before
    missed_a_check = failed.outcome in (Outcome.UNHEALTHY, Outcome.BROKE_CHECK)
    may_be_the_checks = only_new_checks or (bool(attempt.change) and missed_a_check)
    crashed = failed.outcome is Outcome.CRASHED
    reason = explain_crash(failed.reason, state, attempt.content_hash, log) if crashed else failed.reason
    failure = Failure(
        key=attempt.key,
        change=attempt.change,
        content_hash=ContentHash("") if may_be_the_checks else attempt.content_hash,
        outcome=failed.outcome,
        reason=f"{result.reason}, and {reason}" if inconclusive else reason,
        log_tail=log.exit_line if crashed else log.last_error,
        inconclusive=inconclusive or bool(failed.lost_services),
        lost_services=failed.lost_services,
        restarts=(2 if attempt.restarts else 1) if crashed else 0,
    )
    if not only_new_checks:
        state = _with_output_unverified(state, attempt, bool(attempt.change))
    return replace(
        state.with_failure(failure),
        retried=attempt.key if inconclusive and attempt.change else state.retried,
        verified="",
    )


def _with_output_unverified(state: PodState, attempt: Attempt, unverified: bool) -> PodState:
    outputs = (
        replace(output, unverified=unverified) if output.content_hash == attempt.content_hash else output
        for output in state.outputs
    )
    return replace(state, outputs=tuple(outputs))


def explain_crash(reason: str, state: PodState, content_hash: ContentHash, log: LogTail) -> str:
    """podpatch sees the restart and the log, but no exit code."""
    if log.exit_line:
        return reason
    explained = f"{reason}: its process was killed, or ended with no error in its log"
    output = state.output_by_hash(content_hash)
    before = dict(_ways_to_be_killed(parse(state.base, state.file)))
    after = _ways_to_be_killed(parse(output.data, state.file)) if output else ()
    added = [words for words, value in after if before.get(words) != value]
    return f"{explained}, and the patches set {' and '.join(added)}" if added else explained


def _ways_to_be_killed(manifest: Manifest) -> Iterator[tuple[str, object]]:
    spec = manifest.pod["spec"]
    if limit := get(spec, "resources", "limits", "memory"):
        yield f"a memory limit of {limit} on the pod", limit
    for container in spec["containers"]:
        if limit := get(container, "resources", "limits", "memory"):
            yield f"a memory limit of {limit} on {container.get('name')}", limit
        for name in ("livenessProbe", "startupProbe"):
            if probe := container.get(name):
                yield f"the {name} of {container.get('name')}", probe
