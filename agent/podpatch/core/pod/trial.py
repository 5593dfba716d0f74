"""A trial, from the first write to a verdict: the handover, the first sign of work, and the soak."""

from typing import NamedTuple

from msgspec.structs import replace

from podpatch.core.pod.changes import parse
from podpatch.core.pod.checks import check_for
from podpatch.core.pod.facts import File, Probe, Run, Seen
from podpatch.core.pod.state import KEPT_FAILURES, KEPT_PROVEN, Failure, PatchSet, PodState, Purpose, Trial
from podpatch.core.report import Outcome
from podpatch.manifest import stamp
from podpatch.manifest.pod import Manifest

# The kubelet's longest back-off before it starts a replacement by itself.
START_SECONDS = 15
# A pod that has run here was admitted, so a late start more likely means that the kubelet misses our writes, as it does
# once its folder is replaced. Then its listing every 20 s comes on top.
PROVEN_START_SECONDS = 40
# An agent that takes a handover over nudges for this long before it gives up on the kubelet.
TAKEOVER_SECONDS = 3
# The kernel counts a process's start in hundredths of a second.
TICK = 0.02


class Verdict(NamedTuple):
    outcome: Outcome | None  # None: the trial ends, and proves nothing either way
    reason: str = ""
    excused: bool = False


def is_on_disk(trial: Trial, file: File) -> bool:
    return (trial.uid, trial.revision) == (file.uid, file.revision)


def grace_seconds(manifest: Manifest) -> float:
    seconds = manifest.pod["spec"].get("terminationGracePeriodSeconds")
    return seconds if isinstance(seconds, int) else 30


def probe_of(seen: Seen, url: str) -> Probe | None:
    """The latest probe, unless it asked the addresses of another version of the pod."""
    return seen.probe if seen.probe and seen.probe.check == check_for(seen.file.manifest, url) else None


def advance(trial: Trial, seen: Seen, api_reachable: bool | None) -> Trial | Verdict:
    probe, run = probe_of(seen, trial.url), _run_of(trial, seen)
    if trial.started is None:
        return replace(trial, started=seen.now) if run else _await_start(trial, seen, probe)
    if run and trial.restarts is not None and run.restarts > trial.restarts:
        return Verdict(Outcome.CRASHED, "the pod crashed")
    deadline = trial.started + trial.timeout
    if probe is None or probe.at < trial.started:
        return trial

    if run and run.started and probe.works and not _is_old_instance(trial, probe):
        if trial.working_since is None:
            trial = replace(trial, working_since=probe.at, restarts=run.restarts)
        soaked = trial.working_since is not None and probe.at >= trial.working_since + trial.soak
        return Verdict(Outcome.PASSED, probe.detail) if soaked else trial
    if probe.at < deadline:
        return replace(trial, working_since=None)

    if not (run and run.started):
        why = "the kubelet may be unable to pull its image or to mount a volume"
        return Verdict(Outcome.UNHEALTHY, f"its containers did not start within {trial.timeout:g}s: {why}")
    # What runs without working may only be waiting for the API server. With no cluster we can't know, and suppose so
    # where the pod had worked up to this very write.
    away = api_reachable is False
    supposed_away = api_reachable is None and trial.purpose is not Purpose.CHANGE
    if (trial.worked_before and (away or supposed_away)) or (away and not trial.change):
        return Verdict(None)
    detail = "only the old instance answers" if probe.works else probe.detail
    reason = f"the pod did not work within {trial.timeout:g}s: {detail}"
    return Verdict(Outcome.UNHEALTHY, reason, excused=away and trial.passed_elsewhere)


def conclude(record: PodState, trial: Trial, verdict: Verdict, recipe: PatchSet | None, log_tail: str) -> PodState:
    """The record after a verdict. `recipe` is behind the version that was tried."""
    record = replace(record, trial=None)
    if verdict.outcome is None or not trial.key:
        return record
    unproven = bool(trial.change) and verdict.outcome is not Outcome.PASSED
    outputs = tuple(replace(it, unproven=unproven) if it.mark == trial.revision else it for it in record.outputs)
    record = replace(record, outputs=outputs)
    if verdict.outcome is not Outcome.PASSED:
        failure = Failure(
            key=trial.key,
            revision=trial.revision,
            outcome=verdict.outcome,
            reason=verdict.reason,
            log_tail=log_tail,
            excused=verdict.excused or trial.unwell_before,
        )
        others = tuple(it for it in record.failures if it.key != trial.key)
        return replace(record, failures=(*others, failure)[-KEPT_FAILURES:], verified="")
    keys = (trial.key, trial.change) if trial.change else (trial.key,)
    return replace(
        record,
        verified=verified_mark(trial.uid, trial.key),
        proof=verdict.reason,
        good=recipe if trial.change and recipe else record.good,
        proven=(*(key for key in record.proven if key not in keys), *keys)[-KEPT_PROVEN:],
        failures=tuple(it for it in record.failures if it.revision != trial.revision and not it.excused),
    )


def verified_mark(uid: str, key: str) -> str:
    return f"{uid}/{key}"


def _await_start(trial: Trial, seen: Seen, probe: Probe | None) -> Trial | Verdict:
    if trial.old_ended is None:
        if not any(target.kind == "sync" for target in check_for(seen.file.manifest, trial.url)):
            return replace(trial, old_ended=trial.began + grace_seconds(parse(trial.previous, seen.file.name)))
        # While the old kube-proxy answers, the kubelet has not acted, and there is nothing to undo.
        gone = probe and probe.at >= trial.began and not (probe.answers and _is_old_instance(trial, probe))
        return replace(trial, old_ended=seen.now) if gone else trial
    patience = PROVEN_START_SECONDS if trial.worked_before else START_SECONDS
    if seen.now < max(trial.old_ended + patience, seen.watched_since + TAKEOVER_SECONDS):
        return trial
    why = "the node may not admit it (its requests or node selector), or the kubelet is stopped"
    return Verdict(Outcome.NOT_STARTED, f"the kubelet did not start the pod: {why}")


def _is_old_instance(trial: Trial, probe: Probe) -> bool:
    replaces = trial.minted or trial.purpose is Purpose.RESTORE
    return replaces and probe.process_started is not None and probe.process_started < trial.began - TICK


def _run_of(trial: Trial, seen: Seen) -> Run | None:
    runs = [run for run in seen.runs if run.uid == trial.uid] if trial.uid else list(seen.runs)
    if trial.purpose is Purpose.RESTORE:
        # The base's uid is the kubelet's own hash, and may have a folder from before.
        old_uid = stamp.uid(parse(trial.previous, seen.file.name).pod)
        runs = [run for run in runs if run.logged >= seen.file.modified and (run.uid != old_uid or trial.uid)]
    return runs[0] if runs else None
