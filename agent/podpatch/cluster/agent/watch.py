"""One object, kept current: a watch on its name alone, resumed for as long as the API server allows.

A watch needs a recent version to start from. The object's own may be too old, a missing object has none, and
Kubernetes 1.34 on an older etcd refuses bookmarks to a watch that names none. So it starts from a list of one name.
"""

import math
import random
import threading
import time
from collections.abc import Callable
from urllib.parse import quote

from podpatch.cluster.agent.backoff import Backoff
from podpatch.cluster.transport.api import Api, Json
from podpatch.cluster.transport.errors import ApiFailure, NoCluster

WATCH_SECONDS = (300, 600)
SILENCE_SECONDS = 90.0  # the API server sends a bookmark each minute
STEADY_SECONDS = 10.0  # a watch that ends sooner is no reason to stop backing off


class ObjectWatch:
    """Calls `changed` with the object (None if there is none) and the time at which the last read of it began.

    Calls `answered` after each read, with its failure or with None. It is not called when a watch breaks, since that
    also happens while the API server is healthy.
    """

    def __init__(
        self,
        api: Api,
        collection: str,
        name: str,
        *,
        changed: Callable[[Json | None, float], None],
        answered: Callable[[ApiFailure | None], None],
    ) -> None:
        self._api = api
        self._collection = collection
        self._name = name
        self._by_name = {"fieldSelector": f"metadata.name={name}"}
        self._resume_at = ""
        self._changed = changed
        self._answered = answered
        self._lock = threading.Lock()
        self._object: Json | None = None
        self._version = 0
        self._updated_at = self._read_at = -math.inf

    def read(self) -> None:
        self._fetch(lambda: self._api.find(f"{self._collection}/{quote(self._name, safe='')}"))

    def _relist(self) -> None:
        def list_one() -> Json | None:
            listing = self._api.get(self._collection, query=self._by_name)
            self._resume_at = listing["metadata"]["resourceVersion"]
            return next(iter(listing["items"] or ()), None)

        self._fetch(list_one)

    def _fetch(self, request: Callable[[], Json | None]) -> None:
        began = time.monotonic()
        try:
            found = request()
        except ApiFailure as failure:
            self._answered(failure)
            raise
        with self._lock:
            self._read_at = max(self._read_at, began)
            # A read replaces what arrived before it began, even with a lower version: etcd may have been restored.
            if self._updated_at < began or _version(found) > self._version:
                self._object, self._version, self._updated_at = found, _version(found), time.monotonic()
            self._changed(self._object, self._read_at)
        self._answered(None)

    def offer(self, obj: Json, *, deleted: bool = False) -> None:
        """Takes a version from the watch or from the answer to a write, unless a newer one is known."""
        with self._lock:
            if _version(obj) > self._version:
                self._object = None if deleted else obj
                self._version, self._updated_at = _version(obj), time.monotonic()
                self._changed(self._object, self._read_at)

    def follow(self, stopped: threading.Event) -> None:
        backoff = Backoff(f"watch {self._collection}/{self._name}")
        failure: Exception | None = None
        while not stopped.is_set():
            watching_since = math.inf
            try:
                if not self._resume_at or (failure and not self._may_resume_after(failure)):
                    self._resume_at = ""
                    self._relist()
                watching_since, failure = time.monotonic(), None
                self._watch(stopped)
            except Exception as error:  # no error may end this thread
                failure = error
            if time.monotonic() - watching_since > STEADY_SECONDS:
                backoff.reset()
            stopped.wait(backoff.seconds(failure))

    def _may_resume_after(self, failure: Exception) -> bool:
        """A connection that broke or stalled has lost nothing if the object is still as it was."""
        if not isinstance(failure, NoCluster):
            return isinstance(failure, ApiFailure) and failure.status == 429
        before = self._object
        self.read()
        return _version(self._object) == _version(before)

    def _watch(self, stopped: threading.Event) -> None:
        query = {**self._by_name, "resourceVersion": self._resume_at, "allowWatchBookmarks": "true"}
        seconds = random.randint(*WATCH_SECONDS)
        for kind, obj in self._api.watch(self._collection, query=query, seconds=seconds, silence=SILENCE_SECONDS):
            if stopped.is_set():
                return
            self._resume_at = obj["metadata"]["resourceVersion"]
            if kind != "BOOKMARK":
                self.offer(obj, deleted=kind == "DELETED")


def _version(obj: Json | None) -> int:
    return int(obj["metadata"]["resourceVersion"]) if obj else 0
