"""A pod's situation in words and one state, and what the states of all pods make of the node."""

from dataclasses import replace as with_fields

from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.pod.changes import Candidate, image_of, parse
from podpatch.core.pod.choose import is_contested
from podpatch.core.pod.facts import Hold, Step, Wanted
from podpatch.core.pod.situation import Situation
from podpatch.core.pod.state import PatchSet, Purpose, Trial
from podpatch.core.pod.trial import START_SECONDS, grace_seconds
from podpatch.core.report import IN_PROGRESS, LEFT_ALONE, UP_TO_DATE, NodeReport, Outcome, PodReport, State

_DOING = {
    Purpose.CHANGE: "applying the patches",
    Purpose.REPAIR: "repairing drift",
    Purpose.ROLLBACK: "rolling back",
    Purpose.RESTORE: "giving the provider's file back, which may cost the kubelet's usual gap of about 15s",
    Purpose.EDIT: "restarting the pod for a hand edit",
    Purpose.CONFIRM: "the file is right already",
}


def describe_obstacle(pod: str, obstacle: Hold, wanted: Wanted) -> PodReport:
    if obstacle.state is State.MISSING and (wanted.reverting or wanted.patches == PatchSet()):
        state = State.REVERTED if wanted.reverting else State.UNPATCHED
        return PodReport(pod=pod, state=state, reason="its manifest is gone, and is not made again")
    state = State.PAUSED if wanted.switch is Switch.PAUSE else obstacle.state
    return PodReport(pod=pod, state=state, reason=obstacle.reason)


def describe(pod: str, before: Situation, step: Step) -> PodReport:
    now = with_fields(before, record=step.record or before.record)
    record, wanted = now.record, now.plan.wanted
    trial = step.record.trial if step.record else None
    state, reason, asks = _state(now, step, trial)
    probe = now.seen.probe
    report = PodReport(
        pod=pod,
        state=state,
        reason=reason,
        asks=asks,
        revision=now.file.revision,
        image=image_of(parse(record.base, record.file)),
        healthy=None if now.complaint is None or not (probe and probe.check) else not now.complaint,
        trying=trial.change if trial and trial.purpose is not Purpose.ROLLBACK else "",
    )
    # The canary must know of whatever the node may try, even while the wanted patches are refused.
    patched = [it for it in now.plan.candidates if it.change]
    on_trial = [it for it in patched if it.change in (asks, report.trying)]
    longest = max((it.health.timeout + it.health.canary_soak for it in on_trial or patched), default=0)
    report = replace(report, trial_seconds=grace_seconds(now.file.manifest) + START_SECONDS + longest)
    change = wanted.change if isinstance(wanted, Candidate) else ""
    stand_in = next((it for it in patched if it.change != change), None)
    if stand_in and state is not State.PATCHED:
        report = replace(report, fallback=stand_in.change, fallback_outcome=_outcome(stand_in, now))
    if not isinstance(wanted, Candidate):
        return report
    failure = now.failure_of(wanted)
    log_tail = failure.log_tail if failure else ""
    return replace(report, patches=wanted.names, change=change, outcome=_outcome(wanted, now), log_tail=log_tail)


def summarise(pods: tuple[PodReport, ...], problem: str, switch: Switch, last: NodeReport) -> NodeReport:
    """Ready is kept until a rollback or a lost fight, since a DaemonSet replaces unready pods outside its budget."""
    states = {pod.state for pod in pods}
    lost = State.CONTESTED in states or any(pod.outcome not in (None, Outcome.PASSED) for pod in pods)
    all_well = not problem and states <= UP_TO_DATE | LEFT_ALONE
    return NodeReport(
        pods=pods,
        problem=problem,
        ready=switch is not Switch.RUN or all_well or (last.ready and last.switch is Switch.RUN and not lost),
        settled=not states & (IN_PROGRESS | {State.MISSING}),
        switch=switch,
    )


def _outcome(candidate: Candidate, now: Situation) -> Outcome | None:
    if failure := now.failure_of(candidate):
        return None if failure.excused else failure.outcome
    return Outcome.PASSED if candidate.change and candidate.key in now.record.proven else None


def _state(now: Situation, step: Step, trial: Trial | None) -> Hold:
    wanted = now.plan.wanted
    if trial:
        state = State.UNVERIFIED if trial.purpose is Purpose.CONFIRM else State.APPLYING
        return Hold(state, f"{_DOING[trial.purpose]}: {_phase(trial)}")
    if step.write:
        return Hold(State.APPLYING, _DOING[step.begins] if step.begins else "finishing the file")
    if step.hold or not isinstance(wanted, Candidate):
        return step.hold or Hold(State.WAITING, "waiting for the patches")
    if step.record is None:
        if now.wanted.reverting:
            return Hold(State.REVERTED, "the provider's file is in place")
        return Hold(State.SKIPPED, wanted.skipped) if wanted.skipped else Hold(State.UNPATCHED, "no patch selects it")
    if failure := now.failure_of(wanted):
        if failure.excused:
            return Hold(State.SICK, f"the pod works neither with the patches nor without them: {failure.reason}")
        return _after_failure(now, wanted, failure.reason)
    if wanted.mode not in (None, now.file.mode) and is_contested(now):
        return Hold(State.CONTESTED, f"another writer keeps changing the mode of {now.file.name}. Stop it, then retry.")
    if not now.wanted.verify:
        return Hold(State.WRITTEN, _sentences("not verified, as --no-verify asks", wanted.skipped))
    if now.is_verified(wanted):
        return Hold(State.PATCHED, _sentences(now.record.proof, wanted.skipped))
    if now.is_sick(wanted) and now.wanted.api_reachable is not False:
        return Hold(State.SICK, f"the file is as wanted, but the pod does not work: {now.complaint}")
    return Hold(State.UNVERIFIED, _sentences("the file is as wanted, but was not yet seen to work", now.complaint))


def _after_failure(now: Situation, wanted: Candidate, why: str) -> Hold:
    fallback = next((it for it in now.plan.fallbacks if now.holds(it)), wanted)
    where = f"the last good patches ({', '.join(fallback.names)})" if fallback.names else "the provider's file"
    if not now.wanted.verify or now.is_verified(fallback):
        return Hold(State.ROLLED_BACK, f"{why}; back on {where}")
    if now.failure_of(fallback) or (now.is_sick(fallback) and now.wanted.api_reachable is not False):
        return Hold(State.FAILED, f"{why}; it fails on {where} too, so the cause may lie elsewhere")
    return Hold(State.UNVERIFIED, f"{why}; back on {where}, which was not yet seen to work")


def _phase(trial: Trial) -> str:
    if trial.started is None:
        return "waiting for the kubelet to start the new pod"
    if trial.working_since is None:
        return "waiting for the pod to work"
    return f"it works, and must keep running for {trial.soak:g}s"


def _sentences(*parts: str | None) -> str:
    return "; ".join(part for part in parts if part)
