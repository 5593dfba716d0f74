"""One iteration: read the disk, reconcile each pod, save. It never waits, for a pod or for the API server."""

from collections.abc import Callable

import structlog
from msgspec.structs import replace

from podpatch.core.cluster_view import ClusterView, Switch, Target
from podpatch.core.control_plane_lock import LockNeed, lock_need
from podpatch.core.digest import digest_of
from podpatch.core.pod.changes import load, parse
from podpatch.core.pod.desired import NodeConfig
from podpatch.core.pod.pod_report import node_report
from podpatch.core.report import FAILURES, NodeReport, State
from podpatch.errors import Refusal
from podpatch.manifest.pod import Manifest
from podpatch.node.control_plane import ControlPlaneMonitor
from podpatch.node.folder import Folder
from podpatch.node.store import FORCE
from podpatch.patch.source import Source
from podpatch.runtime.node_state import LockedOut, SharedState, write_error, writing
from podpatch.runtime.reconciler import REQUEUE_AT_ONCE, REQUEUE_IDLE, REQUEUE_SOON, PodReconciler
from podpatch.runtime.scan import scan_pods
from podpatch.runtime.settings import AgentSettings

log = structlog.get_logger()


class Loop:
    def __init__(self, settings: AgentSettings, wake: Callable[[], None]) -> None:
        self.settings = settings
        self.folder = Folder(settings.manifests)
        self.shared = SharedState(settings)
        self.report = NodeReport()
        self.has_run = False  # an iteration has ended, so `report` says something
        self.lock_need = LockNeed.ABSENT
        self._control_plane = ControlPlaneMonitor(wake)
        self._wake = wake
        self._reconcilers: dict[str, PodReconciler] = {}

    def step(self, sources: tuple[Source, ...] | Refusal, cluster: ClusterView) -> float:
        """Brings `report` up to date, and returns the seconds until the next iteration."""
        try:
            if not self.shared.begin_iteration():
                return REQUEUE_AT_ONCE
            try:
                return self._reconcile(self._config(sources, cluster))
            finally:
                self.shared.end_iteration()
        except Refusal as refusal:
            self._publish(NodeReport(problem=str(refusal), settled=not isinstance(refusal, LockedOut)))
            return REQUEUE_SOON

    def base_of(self, pod: str) -> Manifest | None:
        if state := self.shared.current.pods.get(pod):
            return parse(state.base, state.file)
        return next((manifest for manifest in self.folder.manifests if manifest.name == pod), None)

    def close(self) -> None:
        self.folder.close()
        self.shared.locks.close()

    def _config(self, sources: tuple[Source, ...] | Refusal, cluster: ClusterView) -> NodeConfig:
        settings, shared, in_cluster = self.settings, self.shared, cluster.approvals is not None
        with writing("state", str(shared.store.path)):
            if shared.current.is_resumed_by(cluster):
                shared.store.end_revert(settings.owner)
            revert_request = shared.store.revert_request()
        if in_cluster:
            shared.current = shared.current.updated_from(cluster, settings.owner)
        switch = shared.current.switch if in_cluster else cluster.switch or Switch.RUN
        force = settings.force or cluster.force
        if settings.owner in revert_request and switch is not Switch.UNINSTALL:
            # `podpatch revert` was run on this node, and needs no approval from the cluster.
            switch, force, cluster = Switch.REVERT, force or FORCE in revert_request, replace(cluster, approvals=None)
        # In a revert, the agent's own patches only name the pods to report on.
        if cluster.target and switch in (Switch.RUN, Switch.PAUSE):
            sources = self._patches_of(cluster.target)
        return NodeConfig(
            owner=settings.owner,
            sources=sources,
            labels=shared.current.labels if in_cluster else settings.labels,
            cluster=cluster,
            rolled_back=shared.current.rolled_back if in_cluster else (),
            switch=switch,
            force=force,
            verify=settings.verify,
            max_repairs=settings.max_repairs,
            retry=settings.retry,
        )

    def _patches_of(self, target: Target) -> tuple[Source, ...] | Refusal:
        sources = target.sources
        if sources is None:
            verified = (pod.good.sources for pod in self.shared.current.pods.values() if pod.good)
            sources = next((own for own in verified if digest_of(own) == target.digest), None)
        if sources is None:
            return Refusal("no ControllerRevision has the patches that this node should run", "Apply them again.")
        try:
            load(sources)
        except Refusal as refusal:
            return refusal.with_traceback(None)
        return sources

    def _reconcile(self, config: NodeConfig) -> float:
        files = scan_pods(self.folder, self.shared.current, config)
        for pod in self._reconcilers.keys() - files.keys():
            self._reconcilers[pod].preflight.stop()
        self._reconcilers = {
            pod: self._reconcilers.get(pod) or PodReconciler(pod, self.settings, self.folder, self.shared, self._wake)
            for pod in files
        }
        control_plane = self._control_plane
        control_plane.set_manifests(self.folder.manifests if config.verify else ())
        pods = tuple(self._reconcilers[pod].reconcile(file, config, control_plane.etcd) for pod, file in files.items())
        self.folder.preflights.remove_orphans()
        if control_plane.manifests:
            control_plane.probe()
            states, granted = self.shared.current.pods, config.cluster.lock.granted
            self.lock_need = lock_need(pods, states, works=control_plane.works, granted=granted)
        else:
            self.lock_need = LockNeed.ABSENT
        uninstalled = config.switch is Switch.UNINSTALL and all(pod.state is State.REVERTED for pod in pods)
        # The iteration counts even if this fails, since the state stays in memory.
        save_error = write_error(lambda: self._save(config, forget=uninstalled))
        patches_refused = isinstance(config.sources, Refusal) and config.switch is Switch.RUN
        problem = str(config.sources) if patches_refused else save_error
        if config.in_cluster and config.labels is None:  # not Ready until the labels tell which patches apply
            self._publish(NodeReport(pods=pods, problem=problem))
        else:
            report = node_report(pods, problem, config, self.report)
            self._publish(replace(report, state_deleted=uninstalled and not save_error))
        longest = REQUEUE_SOON if save_error or self.lock_need is LockNeed.KEEP else REQUEUE_IDLE
        return min([longest, *(reconciler.requeue_after for reconciler in self._reconcilers.values())])

    def _save(self, config: NodeConfig, *, forget: bool) -> None:
        if forget:
            self.shared.forget(self.shared.current.remembered if config.in_cluster else "")
        self.shared.save(self.shared.current)

    def _publish(self, report: NodeReport) -> None:
        if report.problem and report.problem != self.report.problem:
            log.error("Can't go on", problem=report.problem)
        logged = {(pod.pod, pod.state, pod.reason) for pod in self.report.pods}
        for pod in report.pods:
            if (pod.pod, pod.state, pod.reason) not in logged and pod.reason != report.problem:
                tail = {"last_words": pod.log_tail} if pod.log_tail else {}
                write = log.error if pod.state in FAILURES else log.info
                write("Static pod", pod=pod.pod, state=pod.state.value, reason=pod.reason, **tail)
        self.report, self.has_run = report, True
