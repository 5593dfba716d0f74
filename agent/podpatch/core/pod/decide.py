"""What to do next about one static pod. Pure: the loop gathers the facts, and carries out the step."""

from dataclasses import replace as with_fields

from msgspec.structs import replace

from podpatch.core.cluster_view import Switch
from podpatch.core.pod import base, handover, steps
from podpatch.core.pod.changes import Candidate, make_plan, parse
from podpatch.core.pod.checks import check_for
from podpatch.core.pod.choose import Choice, choose, is_contested, kubelet_hold
from podpatch.core.pod.describe import describe, describe_obstacle
from podpatch.core.pod.facts import Decision, Hold, Seen, Step, Wanted
from podpatch.core.pod.situation import Situation
from podpatch.core.pod.state import PodState, Trial
from podpatch.core.pod.trial import Verdict, advance, conclude
from podpatch.core.report import Outcome, State
from podpatch.manifest import stamp

PAUSED = Hold(State.PAUSED, "podpatch keeps its hands off until it is resumed")


def decide(pod: str, seen: Seen | Hold, wanted: Wanted, record: PodState | None) -> Decision:
    """`seen` is a Hold where the pod has no single, whole, readable manifest."""
    if isinstance(seen, Hold):
        if record and seen.state is State.MISSING:
            # The kubelet stops a pod whose file is gone. If it comes back, that start is no crash.
            record = replace(record, verified="", trial=record.trial and replace(record.trial, boot=""))
        return Decision(Step(record), describe_obstacle(pod, seen, wanted))
    learnt = base.learn(record, seen.file)
    if isinstance(learnt, Hold) and record and wanted.reverting:
        learnt = replace(record, file=seen.file.name)  # the way back is open even from an edit that we can't follow
    if isinstance(learnt, Hold):
        return Decision(Step(record), describe_obstacle(pod, learnt, wanted))
    if record is None and wanted.retry:
        learnt = after_retry(learnt)
    if learnt.boot != seen.boot:
        learnt = replace(learnt, boot=seen.boot, verified="", repairs=(), backoff_until=0)

    now = Situation(seen, wanted, learnt, make_plan(learnt, wanted))
    step = _step(now)
    return Decision(step, describe(pod, now, step), check_for(seen.file.manifest, now.url))


def after_retry(record: PodState) -> PodState:
    return replace(record, failures=(), forced=True, repairs=(), backoff_until=0)


def _step(now: Situation) -> Step:
    trial = now.record.trial
    if trial is None:
        return _converge(now, now.file.manifest.data)
    if trial.boot != now.seen.boot or not now.wanted.verify:
        now = _without_trial(now)  # after a reboot, a restart is no crash
    elif now.trial_is_on_disk and not _is_overtaken(trial, now):
        return _go_on(trial, now)
    # The trial was cut short, and proves nothing.
    was_ours = trial.previous and (now.file_is_unproven or now.file_has_failed)
    return _converge(now, trial.previous if was_ours else now.file.manifest.data)


def _without_trial(now: Situation) -> Situation:
    return with_fields(now, record=replace(now.record, trial=None))


def _is_overtaken(trial: Trial, now: Situation) -> bool:
    """Going back to what has worked, as `rollout undo` and `revert` do, does not wait for a verdict."""
    wanted = now.plan.wanted
    if not isinstance(wanted, Candidate) or now.wanted.switch is Switch.PAUSE:
        return False
    goes_back = not now.holds(wanted) if wanted.exact else wanted.key != trial.key and wanted.key in now.record.proven
    return goes_back and choose(now).target is wanted


def _go_on(trial: Trial, now: Situation) -> Step:
    progress = advance(trial, now.seen, now.wanted.api_reachable)
    first_sign_of_work = trial.minted and trial.working_since is None and now.seen.probe
    gap = first_sign_of_work.at - trial.began if first_sign_of_work else None
    if not isinstance(progress, Verdict):
        record = replace(now.record, trial=progress)
        return Step(record, steps.nudge(progress, now), gap=gap if progress.working_since else None)

    recipe = next((it.recipe for it in now.plan.candidates if it.key == trial.key), now.record.applied)
    record = conclude(now.record, trial, progress, recipe, now.seen.log_tail)
    now = Situation(now.seen, now.wanted, record, make_plan(record, now.wanted))
    if progress.outcome is Outcome.PASSED:
        return with_fields(_converge(now, now.file.manifest.data), gap=gap)
    if progress.outcome is Outcome.NOT_STARTED and trial.key and _may_go_back_to(trial.previous, now):
        return steps.put_back(trial.previous, now)
    return _converge(now, trial.previous or now.file.manifest.data)


def _may_go_back_to(data: bytes, now: Situation) -> bool:
    """Not to what has failed, and not to a file that would undo an edit made since."""
    pod = parse(data, now.file.name).pod
    revision = stamp.revision(pod)
    has_failed = any(failure.revision == revision for failure in now.record.failures)
    return not has_failed and (data == now.record.base or stamp.revision_mark(pod) == revision)


def _converge(now: Situation, previous: bytes) -> Step:
    """With no trial to go on with. Even a pause does not leave the node on patches that have not passed."""
    unproven = now.file_is_unproven and now.wanted.verify
    target, hold = Choice(None, PAUSED) if now.wanted.switch is Switch.PAUSE and not unproven else choose(now)
    if target and (not now.holds(target) or (unproven and not now.failure_of(target))):
        return with_fields(steps.write(target, now, previous), hold=hold)

    now = _without_trial(now)
    if target:
        return with_fields(_keep(target, now), hold=hold)
    pinned_edit = base.is_edited(now.file, now.record) and base.has_our_uid(now.file, now.record)
    if pinned_edit and now.wanted.verify and not unproven and not kubelet_hold(now.plan.candidates[-1], now):
        return with_fields(steps.give_new_uid(now), hold=hold)
    return Step(now.record, hold=hold)


def _keep(target: Candidate, now: Situation) -> Step:
    """The right pod is on disk. What may be left is the file's mode, and to see the pod work."""
    record = now.record
    if now.file.mode != steps.mode_of(target, record) and not is_contested(now):
        return steps.change_mode(target, now)
    never_touched = target.exact and not record.outputs
    if now.wanted.verify and not never_touched and not now.is_verified(target):
        return steps.confirm(target, now) if now.complaint == "" else Step(record)
    if target.exact:
        return Step(None)
    if handover.is_nudged(now.file.manifest):
        return steps.drop_nudge(now)
    if target is now.plan.wanted:
        record = replace(record, forced=False, good=target.recipe, applied_change=target.change)
    return Step(record)
