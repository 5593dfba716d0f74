"""Many objects, kept current by a list and a watch. Only a small summary of each stays in memory."""

import random
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import field

from podpatch.cluster.agent.backoff import Backoff
from podpatch.cluster.agent.watch import SILENCE_SECONDS, STEADY_SECONDS, WATCH_SECONDS
from podpatch.cluster.transport.api import Api, Query
from podpatch.cluster.transport.objects import ApiStruct

ITEMS_PER_PAGE = 100  # a Node can take 50 KiB, and the agent has little memory

Summary = TypeVar("Summary")


class _ListMeta(ApiStruct, frozen=True):
    resource_version: str
    token: str = field(default="", name="continue")


class _Page(ApiStruct, frozen=True):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class _Name(ApiStruct, frozen=True):
    name: str


class _Named(ApiStruct, frozen=True):
    metadata: _Name


class CollectionWatch(Generic[Summary]):
    """Each object is decoded as `kind`. `summarize` returns None for one that does not count."""

    def __init__(
        self,
        api: Api,
        path: str,
        query: Query,
        kind: type[Any],
        summarize: Callable[[Any], Summary | None],
        changed: Callable[[], None],
    ) -> None:
        self._api, self._path, self._query = api, path, query
        self._kind, self._summarize, self._changed = kind, summarize, changed
        self._lock = threading.Lock()
        self._summaries: dict[str, Summary] | None = None
        self._version = 0

    def current(self) -> tuple[tuple[Summary, ...], int] | None:
        """The summaries, and the resourceVersion up to which they hold every change. None before the first list."""
        with self._lock:
            return None if self._summaries is None else (tuple(self._summaries.values()), self._version)

    def read(self, *, after_failure: bool = False) -> None:
        """After a failure even a lower version is taken, since etcd may have been restored."""
        summaries: dict[str, Summary] = {}
        rest: Query = {}
        while True:
            page = self._api.get(self._path, _Page, query={"limit": ITEMS_PER_PAGE, **self._query, **rest})
            for item in page.items or ():
                if (summary := self._summarize(msgspec.json.decode(item, type=self._kind))) is not None:
                    summaries[msgspec.json.decode(item, type=_Named).metadata.name] = summary
            if not page.metadata.token:
                break
            rest = {"continue": page.metadata.token}
        with self._lock:
            if after_failure or int(page.metadata.resource_version) >= self._version:
                self._summaries, self._version = summaries, int(page.metadata.resource_version)
        self._changed()

    def follow(self, stopped: threading.Event) -> None:
        backoff = Backoff(f"watch {self._path}")
        failure: Exception | None = None
        while not stopped.is_set():
            began = time.monotonic()
            try:
                if failure or self._summaries is None:
                    self.read(after_failure=True)
                failure = None
                self._watch(stopped)
            except Exception as error:  # no error may end this thread
                failure = error
            if time.monotonic() - began > STEADY_SECONDS:
                backoff.reset()
            stopped.wait(backoff.seconds(failure))

    def forget(self) -> None:
        """Frees the memory at once. The watch itself ends only at its next event."""
        with self._lock:
            self._summaries = None

    def _watch(self, stopped: threading.Event) -> None:
        query = {**self._query, "resourceVersion": self._version, "allowWatchBookmarks": "true"}
        seconds = random.randint(*WATCH_SECONDS)
        for event, obj in self._api.watch(self._path, query=query, seconds=seconds, silence=SILENCE_SECONDS):
            if stopped.is_set():
                return
            name, version = obj["metadata"].get("name", ""), int(obj["metadata"]["resourceVersion"])
            summary = self._summarize(msgspec.convert(obj, self._kind)) if event in ("ADDED", "MODIFIED") else None
            with self._lock:
                if self._summaries is None or version <= self._version:
                    continue
                self._version, before = version, self._summaries.pop(name, None)
                if summary is not None:
                    self._summaries[name] = summary
            if summary != before:
                self._changed()
