"""What the end of an attempt leaves in the pod's state."""

from msgspec.structs import replace

from podpatch.core.pod.ids import Revision
from podpatch.core.pod.observed import LogTail, verified_token
from podpatch.core.pod.phases import Attempt, Failed, Idle, Inconclusive, Purpose, Verified
from podpatch.core.pod.state import KEPT_FAILURES, KEPT_PASSES, Failure, PatchSet, PodState
from podpatch.core.report import Outcome


def record_pass(state: PodState, attempt: Attempt, result: Verified, patch_set: PatchSet, at: str) -> PodState:
    if not attempt.key:
        return replace(state, phase=Idle())
    keys = (attempt.key, attempt.change) if attempt.change else (attempt.key,)
    return replace(
        _with_output_unverified(state, attempt, False),
        phase=Idle(),
        verified=verified_token(attempt.uid, attempt.key),
        verified_at=at,
        proof=result.proof,
        rebooted=False,
        interrupted_repairs=0,
        good=patch_set if attempt.change else state.good,
        passed=(*(key for key in state.passed if key not in keys), *keys)[-KEPT_PASSES:],
        failures=tuple(it for it in state.failures if it.revision != attempt.revision and not it.inconclusive),
        retried=None if state.retried == attempt.key else state.retried,
    )


def record_failure(state: PodState, attempt: Attempt, result: Failed | Inconclusive, log: LogTail) -> PodState:
    failed = result if isinstance(result, Failed) else result.roll_back
    state = replace(state, phase=Idle())
    if failed is None or not attempt.key:
        return state
    inconclusive = isinstance(result, Inconclusive)
    # The fault may be in the patches' checks and not in the manifest: if the attempt only added checks to a running
    # pod, or if the pod ran and failed one. Then no revision is recorded, so the manifest may pass with other checks.
    only_new_checks = attempt.purpose is Purpose.CONFIRM and bool(attempt.change) and not attempt.worked_before
    missed_a_check = failed.outcome in (Outcome.UNHEALTHY, Outcome.BROKE_CHECK)
    may_be_the_checks = only_new_checks or (bool(attempt.change) and missed_a_check)
    failure = Failure(
        key=attempt.key,
        revision=Revision("") if may_be_the_checks else attempt.revision,
        outcome=failed.outcome,
        reason=f"{result.reason}, and {failed.reason}" if inconclusive else failed.reason,
        # The last line of a pod that is still running is routine, and would be mistaken for the cause.
        log_tail=log.last_error or (log.last_line if failed.outcome is Outcome.CRASHED else ""),
        inconclusive=inconclusive,
    )
    return replace(
        state if only_new_checks else _with_output_unverified(state, attempt, bool(attempt.change)),
        failures=(*(it for it in state.failures if it.key != attempt.key), failure)[-KEPT_FAILURES:],
        retried=attempt.key if inconclusive and attempt.change else state.retried,
        verified="",
    )


def _with_output_unverified(state: PodState, attempt: Attempt, unverified: bool) -> PodState:
    outputs = (replace(it, unverified=unverified) if it.revision == attempt.revision else it for it in state.outputs)
    return replace(state, outputs=tuple(outputs))
