"""The node's state in memory, kept in step with the state file. The DaemonSet and a local command share that file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from podpatch.core.pod.state import NodeState, Owner, PodState
from podpatch.errors import Refusal
from podpatch.node.locks import StateLocks
from podpatch.node.store import Store
from podpatch.runtime.settings import AgentSettings


class LockedOut(Refusal):
    """Another process works for the same owner on this node."""


class SharedState:
    def __init__(self, settings: AgentSettings) -> None:
        self.store = Store(settings.state)
        self.locks = StateLocks(settings.state)
        self.current = NodeState()
        self._owner = settings.owner
        self._retry = settings.retry
        self._loaded = False

    def begin_iteration(self) -> bool:
        """False while the other owner is in the middle of an iteration. After True, call `end_iteration`."""
        with writing("state", str(self.store.path)):
            if not self.locks.lock(self._owner):
                raise LockedOut(
                    "another podpatch is at work on this node, and holds the lock", file=str(self.store.path)
                )
            if not self.locks.try_lock_state_file():
                return False
            try:
                with reading_state(self.store):
                    self._merge(self.store.saved, self.store.load())
            except BaseException:
                self.end_iteration()
                raise
        return True

    def end_iteration(self) -> None:
        self.locks.unlock_state_file()

    def with_pod(self, name: str, pod: PodState | None) -> NodeState:
        others = {other: state for other, state in self.current.pods.items() if other != name}
        return replace(self.current, pods={**others, name: pod} if pod else others)

    def save(self, state: NodeState) -> None:
        with writing("state", str(self.store.path)):
            self.store.save(state)

    def forget(self, remembered: str) -> None:
        """For an uninstall. The files go too, unless the other owner has pods or a ledger is to stay `remembered`."""
        others = {name: pod for name, pod in self.current.pods.items() if pod.owner is not self._owner}
        with writing("state", str(self.store.path)):
            if others or remembered:
                self.store.end_revert(self._owner)
            else:
                self.store.delete()
        keeps_cluster_cache = others and self._owner is Owner.LOCAL
        rest = self.current if keeps_cluster_cache else NodeState(remembered=remembered)
        self.current = replace(rest, pods=others)

    def _merge(self, before: NodeState, stored: NodeState | None) -> None:
        if stored is not None:
            # Another process has written the file. Keep what this one could not save, as on a full disk, except
            # for pods whose stored state the other has changed.
            own = self.current.pods_of(self._owner).items()
            unchanged = {name for name, _ in own if before.pods.get(name) == stored.pods.get(name)}
            unsaved = {name: pod for name, pod in own if name in unchanged and pod != stored.pods.get(name)}
            self.current = replace(stored, pods=stored.pods | unsaved)
        if self._retry and not self._loaded:
            self.current = self.current.after_retry(self._owner)
        self._loaded = True


@contextmanager
def reading_state(store: Store) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Run as root, with the state's folder as --state."
        raise Refusal(
            f"the state can't be read: {error.strerror}", fix, file=error.filename or str(store.path)
        ) from None


@contextmanager
def writing(what: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Run as root, on a disk that is writable and has room."
        raise Refusal(f"the {what} can't be written: {error.strerror}", fix, file=path) from None


def write_error(operation: Callable[[], None]) -> str:
    """Runs the operation, and returns why it could not write, or "" if it could."""
    try:
        operation()
    except Refusal as refusal:
        return str(refusal)
    return ""
