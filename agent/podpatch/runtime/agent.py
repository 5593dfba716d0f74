"""The agent: runs the loop, wakes it when a file changes, and passes its report to the cluster."""

import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from podpatch.core.cluster_view import ClusterView
from podpatch.core.network import NodeNetwork
from podpatch.core.pod.checks import master_of
from podpatch.core.pod.phases import Purpose
from podpatch.errors import Refusal
from podpatch.node import addresses, boot
from podpatch.node.store import REVERTED
from podpatch.node.watcher import Listener, Watcher, mount_source
from podpatch.runtime.loop import Loop
from podpatch.runtime.patches import Patches
from podpatch.runtime.reconciler import REQUEUE_IDLE, REQUEUE_SOON
from podpatch.runtime.settings import AgentSettings

if TYPE_CHECKING:
    from podpatch.cluster.agent.client import ClusterClient

STUCK_SECONDS = 6 * REQUEUE_IDLE
# After a stop signal, a change has this long to pass, and is otherwise undone. The kubelet kills the agent at 30 s.
FINISH_SECONDS = 15
STOP_SECONDS = 27


def local_view() -> ClusterView:
    """What a machine with no cluster knows of itself."""
    return ClusterView(allocatable=boot.capacity(), network=NodeNetwork(addresses=addresses.not_loopback()))


def on_stop_signals(handler: Callable[[int], None]) -> ExitStack:
    """Sets the handler at once. In a `with` block, the earlier handlers come back at its end."""
    earlier = ExitStack()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            earlier.callback(signal.signal, number, signal.signal(number, lambda received, _: handler(received)))
    return earlier


class Agent:
    def __init__(self, settings: AgentSettings, patches: Patches, cluster: ClusterView | None = None) -> None:
        self._woken = threading.Event()
        self._stop_by: float | None = None
        self._exit_by = 0.0
        self._patches = patches
        self._cluster = cluster or local_view()
        self._watcher = Watcher()
        self._last_iteration = self._last_mount_check = boot.uptime()
        self._mount = mount_source(settings.manifests)
        self.loop = Loop(settings, self.wake)
        self.client: ClusterClient | None = None
        self._client_started = False
        self._api_server = ""

    def join_cluster(self, client: "ClusterClient", api_server: str) -> None:
        self.client, self._api_server = client, api_server

    def wake(self) -> None:
        self._woken.set()

    def stop(self, finish_seconds: float = FINISH_SECONDS) -> None:
        """Verified patches stay. A change that has not passed within `finish_seconds` is rolled back first."""
        if self._stop_by is None:
            self._exit_by, self._stop_by = boot.uptime() + STOP_SECONDS, boot.uptime() + finish_seconds
        # A signal handler may have interrupted the very thread that holds the event's lock.
        threading.Thread(target=self.wake).start()

    @property
    def is_alive(self) -> bool:
        """Whether an iteration has ended lately. Each one restarts a broken watcher, so that needs no test."""
        return boot.uptime() < self._last_iteration + STUCK_SECONDS

    def run(self, until: Callable[[], bool] = lambda: False) -> None:
        try:
            while not self._may_exit():
                delay = self._iterate()
                if until() or self._may_exit():
                    return
                self._woken.wait(delay)
        finally:
            self._watcher.stop()
            self.loop.close()
            if self.client:
                self.client.stop()

    def _may_exit(self) -> bool:
        if self._stop_by is None:
            return False
        attempts = (pod.attempt for pod in self.loop.shared.current.pods_of(self.loop.settings.owner).values())
        is_restarting = any(attempt and attempt.purpose is not Purpose.CONFIRM for attempt in attempts)
        return not is_restarting or boot.uptime() >= self._exit_by

    def _iterate(self) -> float:
        self._woken.clear()
        cluster = self.client.view() if self.client else self._cluster
        delay = self.loop.step(self._patches.current(), replace(cluster, stop_by=self._stop_by))
        if self.client and self.loop.has_run:
            self._report_to_cluster(self.client)
        # Watches are set up after the step, so as not to delay a repair. A new watch has missed any change before
        # it, so another iteration follows at once.
        if self._watcher.watch(self._listeners()):
            delay = 0
        self._last_iteration = now = boot.uptime()
        if now >= self._last_mount_check + REQUEUE_IDLE:
            self._last_mount_check = now
            self._check_mount()
        poll = REQUEUE_IDLE if self._watcher.complete and self._stop_by is None else REQUEUE_SOON
        return max(0, min(delay, poll, self._patches.reread_at - now))

    def _report_to_cluster(self, client: "ClusterClient") -> None:
        # The Service address needs a kube-proxy that has synced, so go where kube-proxy itself goes.
        if not self._api_server and (master := master_of(self.loop.base_of("kube-proxy"))):
            client.use_server(master)
        client.publish(self.loop.report, self.loop.shared.current, self.loop.lock_need)
        if not self._client_started:
            self._client_started = True
            client.start()

    def _listeners(self) -> dict[Path, Listener]:
        folder, state_folder, patch_folders = self.loop.folder, self.loop.shared.store.path, self._patches.folders

        def changed(path: Path, name: str) -> None:
            if path in patch_folders and not name.startswith(".podpatch"):
                self._patches.mark_changed()
            # Our own temporary files and state need no pass. A mounted ConfigMap changes by a swap of ..data.
            is_manifest_or_patch = path != state_folder and not name.startswith(".")
            if is_manifest_or_patch or name in (REVERTED, "..data"):
                self.wake()

        paths = {folder.path, *folder.link_folders, state_folder, *patch_folders}
        return {path: partial(changed, path) for path in paths}

    def _check_mount(self) -> None:
        if mount_source(self.loop.folder.path) != self._mount:
            cause = "the host's folder was replaced, and this container's mount still shows the old one"
            raise Refusal(cause, "Exiting, so that the kubelet mounts it again.", file=str(self.loop.folder.path))
