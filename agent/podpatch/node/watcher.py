"""inotify, which only wakes the loop early. A lost event does no harm, since the loop also polls."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import structlog
from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

log = structlog.get_logger()

# Not opens and plain closes, or our own reads would wake us.
_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileClosedEvent,
    events.FileCreatedEvent,
    events.FileDeletedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirDeletedEvent,
    events.DirMovedEvent,
]

# Called with the name of what changed in a folder.
Listener = Callable[[str], None]


class _EventHandler(events.FileSystemEventHandler):
    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        self._listener(os.fsdecode(event.dest_path or event.src_path).rpartition("/")[2])


class Watcher:
    def __init__(self) -> None:
        self.complete = False  # whether every folder is watched
        self._observer: BaseObserver | None = None
        self._watched: dict[Path, tuple[int, int] | None] = {}
        self._last_error = ""

    def watch(self, listeners: Mapping[Path, Listener]) -> bool:
        """Starts over, and returns True, if a folder was replaced, a thread has died, or the last try failed."""
        folders = {folder: _identity(folder) for folder in listeners}
        if folders == self._watched and self._is_alive():
            return False
        self.stop()
        self._watched = folders
        self._observer = observer = Observer()
        try:
            observer.start()
            for folder, listener in listeners.items():
                if folders[folder]:
                    observer.schedule(_EventHandler(listener), os.path.realpath(folder), event_filter=_CHANGES)
        except OSError as error:
            self.stop()
            if str(error) != self._last_error:
                self._last_error = str(error)
                log.warning("Can't use inotify, so looking every second", error=self._last_error)
        self.complete = self._observer is not None and all(folders.values())
        return self._observer is not None

    def stop(self) -> None:
        if self._observer:
            self._observer.stop()
            self._observer.join()
        self._observer, self.complete = None, False

    def _is_alive(self) -> bool:
        return bool(self._observer and all(thread.is_alive() for thread in (self._observer, *self._observer.emitters)))


def _identity(folder: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = folder.stat()
        return status.st_dev, status.st_ino
    return None


def mount_source(folder: Path) -> str:
    """What is mounted at this folder, if anything. It changes when the host's folder is moved or deleted."""
    with suppress(OSError):
        point = os.path.realpath(folder)
        mounts = (line.split(" ") for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines())
        return "".join(fields[3] for fields in mounts if fields[4] == point)
    return ""
