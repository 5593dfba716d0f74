"""One iteration over one pod: observe it, ask for the next action, save the state, and write the manifest."""

from collections.abc import Callable, Mapping

import structlog
from msgspec.structs import replace

from podpatch.core.pod import base
from podpatch.core.pod.actions import Action
from podpatch.core.pod.blocker import Blocker
from podpatch.core.pod.checks import check_in_force, services_to_try, upcoming_checks
from podpatch.core.pod.control_plane import is_one_node_at_a_time, outage_warning
from podpatch.core.pod.decide import after_internal_error, next_action
from podpatch.core.pod.desired import NodeConfig, desired_for
from podpatch.core.pod.etcd_quota import etcd_check
from podpatch.core.pod.etcd_status import EtcdStatus
from podpatch.core.pod.listing import ManifestFile
from podpatch.core.pod.observed import Observed
from podpatch.core.pod.phases import Checking, Purpose, Soaking
from podpatch.core.pod.pod_report import blocked_report, pod_report
from podpatch.core.pod.preflight import PREFLIGHT_BLOCKER
from podpatch.core.pod.state import PodState
from podpatch.core.report import IN_PROGRESS, REVERT, PodReport, State
from podpatch.errors import Refusal
from podpatch.node import boot
from podpatch.node.folder import Folder
from podpatch.node.monitor import Monitor
from podpatch.node.pod_logs import PodLogs
from podpatch.runtime.node_state import SharedState, write_error, writing
from podpatch.runtime.preflight import PreflightRunner
from podpatch.runtime.settings import AgentSettings

log = structlog.get_logger()

# Seconds until the next iteration, unless something wakes the loop.
REQUEUE_AT_ONCE = 0.01
REQUEUE_IN_ATTEMPT = 0.05
REQUEUE_IN_PREFLIGHT = 0.1
REQUEUE_IN_SOAK = 0.25
REQUEUE_SOON = 1.0
REQUEUE_IDLE = 10.0
# For this long after a pod's start, the loop requeues at once. The kubelet restarts a pod that exits immediately within
# this time, which takes 0.1 s. A rollback that is written during those 0.1 s ends one second sooner, since the kubelet
# looks at its containers once a second.
FIRST_RESTART_SECONDS = 1.5
# After a write has failed, the node asks for no wave for this long, so that the rollout can end without it.
FAILED_WRITE_SECONDS = 60


class PodReconciler:
    def __init__(
        self, pod: str, settings: AgentSettings, folder: Folder, shared: SharedState, wake: Callable[[], None]
    ) -> None:
        self.requeue_after = REQUEUE_IDLE
        self._pod = pod
        self._folder = folder
        self._shared = shared
        self._monitor = Monitor(settings.logs, settings.pod_logs, wake)
        self.preflight = PreflightRunner(folder.preflights, PodLogs(settings.logs, settings.pod_logs), settings.owner)
        self._boot = boot.boot_id()
        self._repairs = self._rollbacks = 0
        self._repair_cause = ""
        self._warning = ""
        self._gap: float | None = None  # how long the last handover took
        self._writable_for = ""  # the change for which _check_writable has passed
        self._failed_write, self._failed_write_at = "", 0.0

    def reconcile(
        self, file: ManifestFile | Blocker, config: NodeConfig, etcd: Mapping[str, EtcdStatus | None]
    ) -> PodReport:
        self.requeue_after = REQUEUE_SOON
        try:
            if isinstance(file, Blocker):
                report = self._without_manifest(file, config)
            else:
                report = self._act(file, config, etcd)
        except Exception as error:  # one odd manifest must not stop the other pods, or keep the startup taint on
            reason = str(error) if isinstance(error, Refusal) else f"podpatch has failed on this manifest: {error!r}"
            report = blocked_report(self._pod, Blocker(State.UNREADABLE, reason), config)
            if isinstance(file, ManifestFile) and (state := self._state) and state.owner is config.owner:
                rollback = after_internal_error(state, file, reason)
                report = _with_write_error(write_error(lambda: self._apply(rollback, file)), report)
        if report.blocker != PREFLIGHT_BLOCKER:
            self.preflight.stop()
        counters = {"repairs": self._repairs, "rollbacks": self._rollbacks, "gap_seconds": self._gap}
        return replace(report, repair_cause=self._repair_cause, **counters)

    @property
    def _state(self) -> PodState | None:
        return self._shared.current.pods.get(self._pod)

    def _without_manifest(self, blocker: Blocker, config: NodeConfig) -> PodReport:
        if (state := self._state) and state.owner is config.owner and blocker.state is State.MISSING:
            self._shared.current = self._shared.with_pod(self._pod, base.without_manifest(state))
        return self._blocked(blocker, config)

    def _blocked(self, blocker: Blocker, config: NodeConfig) -> PodReport:
        self.requeue_after = REQUEUE_SOON if blocker.state in IN_PROGRESS else REQUEUE_IDLE
        return blocked_report(self._pod, blocker, config)

    def _act(self, file: ManifestFile, config: NodeConfig, etcd: Mapping[str, EtcdStatus | None]) -> PodReport:
        known = self._state or (self._shared.store.bases.recover(file, config.owner) if config.reverting else None)
        state = base.refresh(known, file, config, self._boot)
        if isinstance(state, Blocker):
            return self._blocked(state, config)
        state = self.preflight.advance(state)
        desired = desired_for(state, config)
        check = check_in_force(file, state, desired) + etcd_check(file.manifest, state.attempt)
        other_pods = self._shared.with_pod(self._pod, None).pods
        observed = self._monitor.observe(file, state, check)
        observed = replace(observed, other_pods=other_pods, etcd=etcd, preflight_done=self.preflight.done)
        action = next_action(observed, desired)
        # The write comes first, so that working out the report does not delay a repair.
        failure = write_error(lambda: self._apply(action, file))
        desired = desired_for(action.state, config) if action.state else desired
        self._set_warning(action, observed)
        self.preflight.follow(action, desired, file.manifest)
        report = pod_report(observed, desired, action)
        report = replace(report, one_node_at_a_time=is_one_node_at_a_time(file.manifest), warning=self._warning)
        if failure:
            self._failed_write, self._failed_write_at = failure, observed.now
        elif report.asks and observed.now < self._failed_write_at + FAILED_WRITE_SECONDS:
            failure = self._failed_write
        # Before the node asks for a change's approval, it makes sure once that it could write the change.
        if not failure and report.asks not in ("", REVERT, self._writable_for):
            failure = write_error(lambda: self._check_writable(file))
        self._writable_for = "" if failure else report.asks or self._writable_for
        self.requeue_after = REQUEUE_SOON if failure else _requeue_after(action, observed, report)
        if config.verify:
            attempt = action.state.attempt if action.state else None
            upcoming = upcoming_checks(action.state or state, desired)
            services = services_to_try(action.state or state, desired)
            self._monitor.probe(
                check, attempt or state.attempt, upcoming, services, every=max(0.1, self.requeue_after * 0.9)
            )
        return _with_write_error(failure, report)

    def _set_warning(self, action: Action, observed: Observed) -> None:
        """The warning is worked out at the write, since etcd says nothing of its members while it restarts."""
        if not (self._state and self._state.attempt):
            self._warning = ""
        elif action.write and action.begins and not self._warning:
            if outage := outage_warning(observed.file.manifest, observed.etcd, observed.problem):
                log.warning("Possible outage", pod=self._pod, reason=outage)
            skipped = self.preflight.warning if action.begins is Purpose.CHANGE else ""
            self._warning = "; ".join(filter(None, (skipped, outage)))

    def _apply(self, action: Action, file: ManifestFile) -> None:
        if action.write:
            self._save_before_write(action)
            if action.begins is Purpose.CHANGE:
                self._folder.keep_room_for(file)
            goes_back = action.begins in (Purpose.ROLLBACK, Purpose.RESTORE)
            with writing("manifest", str(self._folder.path / file.name)):
                if not (self._folder.write_back if goes_back else self._folder.write)(file, action.write):
                    return  # another writer was faster, so the decision is out of date
        self._shared.current = self._shared.with_pod(self._pod, action.state)
        if action.begins is Purpose.REPAIR and action.state:
            self._repairs += 1
            self._repair_cause = "reboot" if action.state.rebooted else "drift"
        self._rollbacks += action.begins is Purpose.ROLLBACK
        self._gap = round(action.gap, 3) if action.gap else self._gap

    def _save_before_write(self, action: Action) -> None:
        saved, state = self._shared.store.saved.pods.get(self._pod), action.state
        base_is_saved = saved is not None and state is not None and saved.base == state.base
        mode_is_saved = saved and state and saved.imposed_mode == state.imposed_mode
        worked_before = state and state.attempt and state.attempt.worked_before
        # If this agent dies, the next can verify patches that have worked before without a record of the attempt.
        # So their repair does not wait for the state to reach the disk.
        if action.begins is Purpose.REPAIR and base_is_saved and mode_is_saved and worked_before:
            return
        try:
            self._shared.save(self._shared.with_pod(self._pod, state))
        except Refusal:
            # A full disk must not stop a rollback or a repair. They are safe for as long as the base is saved.
            if action.begins is Purpose.CHANGE or not base_is_saved:
                raise

    def _check_writable(self, file: ManifestFile) -> None:
        """A node that can't write must not become the canary: its own fault would count against a good change."""
        self._shared.save(self._shared.current)
        with writing("manifest", str(self._folder.path / file.name)):
            self._folder.check_writable(file)


def _with_write_error(error: str, report: PodReport) -> PodReport:
    if not error:
        return report
    return replace(report, state=State.BLOCKED, reason=error, until=None, asks="", trying="", stable=False)


def _requeue_after(action: Action, observed: Observed, report: PodReport) -> float:
    phase = action.state.phase if action.state else None
    if isinstance(phase, Soaking):
        return REQUEUE_IN_SOAK
    if isinstance(phase, Checking) and observed.now < phase.since + FIRST_RESTART_SECONDS:
        return REQUEUE_AT_ONCE
    if action.write or (action.state and action.state.attempt):
        return REQUEUE_IN_ATTEMPT
    if report.blocker == PREFLIGHT_BLOCKER:
        return REQUEUE_IN_PREFLIGHT
    # A healthy pod has failed a probe. The next few tell whether it is down.
    missed = observed.probe is not None and not observed.probe.passes and report.healthy and not report.failing_check
    on_probation = report.healthy is False and action.state is not None and action.state.probation is not None
    # A node may wait for its stage for hours, and the cluster wakes the loop when that ends.
    waits = report.state in IN_PROGRESS and not (report.blocker == "deferred" and report.stable)
    return REQUEUE_SOON if missed or on_probation or waits or report.state is State.SICK else REQUEUE_IDLE
