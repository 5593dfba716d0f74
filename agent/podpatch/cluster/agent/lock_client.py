"""Acquires and releases the control-plane lock, on a thread that only control-plane nodes start."""

import math
import threading
import time
from collections.abc import Callable

import structlog

from podpatch.cluster.transport.api import LEASES, Api, node_path
from podpatch.cluster.transport.errors import ApiFailure, Conflict
from podpatch.cluster.transport.own_objects import create_lease
from podpatch.core.cluster_view import LockView
from podpatch.core.control_plane_lock import SETTLE_SECONDS, LockNeed, lock_view, next_holder
from podpatch.core.terminal import one_line
from podpatch.names import CONTROL_PLANE_LEASE

log = structlog.get_logger()

LOCK_LEASE = f"{LEASES}/{CONTROL_PLANE_LEASE}"
POLL_SECONDS = 1.0


class LockClient:
    """No method blocks or raises. `wake` is called whenever the view changes."""

    def __init__(self, node: str, connect: Callable[[], Api], wake: Callable[[], None]) -> None:
        self._node, self._connect, self._wake = node, connect, wake
        self._api: Api | None = None
        self._mutex = threading.Lock()  # never held across a request
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None
        self._need = LockNeed.ABSENT
        self._idle_since = math.inf
        self._holder = ""  # as last read while the lock was asked for
        self._error = ""
        self._may_hold = True  # until the Lease is read: an earlier agent, or a write with no answer, may have taken it

    def view(self) -> LockView:
        with self._mutex:
            return lock_view(self._holder, self._node, self._need, self._error)

    def update(self, need: LockNeed, *, api_reachable: bool) -> None:
        """Called by the loop after each iteration."""
        if need is LockNeed.ABSENT and self._thread is None:
            return
        with self._mutex:
            if changed := need is not self._need:
                self._need, self._holder, self._error = need, "", ""
            idle = need is LockNeed.RELEASE and api_reachable
            self._idle_since = min(self._idle_since, time.monotonic()) if idle else math.inf
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name="lock", daemon=True)
            self._thread.start()
        elif changed:
            self._woken.set()

    def stop(self) -> None:
        """Releases nothing: the next agent on this node does."""
        self._stopped.set()
        self._woken.set()

    def _work(self) -> None:
        while not self._stopped.is_set():
            self._woken.clear()
            if not (self._may_hold or self._need is LockNeed.ACQUIRE):
                self._woken.wait()
                continue
            before = self.view()
            try:
                self._publish(self._reconcile(), "")
            except Conflict:
                self._publish("", "")
            except Exception as error:  # no error may end this thread
                self._api = None
                self._publish("", error.cause if isinstance(error, ApiFailure) else repr(error))
            if self.view() != before:
                self._wake()
            self._woken.wait(POLL_SECONDS)

    def _publish(self, holder: str, error: str) -> None:
        with self._mutex:
            self._holder, self._error = one_line(holder), error
            if error:
                self._idle_since = max(self._idle_since, time.monotonic())

    def _reconcile(self) -> str:
        """Reads the Lease, writes it if this node should take or release it, and returns its holder."""
        api = self._api = self._api or self._connect()
        lease = api.find(LOCK_LEASE)
        holder: str = ((lease or {}).get("spec") or {}).get("holderIdentity") or ""
        self._may_hold = holder == self._node
        waits = self._need is LockNeed.ACQUIRE and holder not in ("", self._node)
        holder_exists = not waits or api.find(node_path(holder)) is not None
        with self._mutex:
            settled = time.monotonic() >= self._idle_since + SETTLE_SECONDS
            wanted = next_holder(holder, self._node, self._need, settled=settled, holder_exists=holder_exists)
            if wanted == holder:
                return holder
            self._holder = ""

        self._may_hold = True
        acquired = time.strftime("%Y-%m-%dT%H:%M:%S.000000Z", time.gmtime())
        spec = {"holderIdentity": wanted or None, "acquireTime": acquired if wanted else None}
        if lease:
            api.patch(LOCK_LEASE, {"metadata": {"resourceVersion": lease["metadata"]["resourceVersion"]}, "spec": spec})
        else:
            create_lease(api, CONTROL_PLANE_LEASE, spec)
        log.info("acquired the control-plane lock" if wanted else "released the control-plane lock")
        return wanted
