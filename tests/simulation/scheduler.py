"""Threads on a simulated clock. One runs at a time until it waits, so an hour takes seconds and a seed repeats."""

import heapq
import itertools
import math
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from greenlet import getcurrent, greenlet

NOON = datetime(2030, 1, 7, 12, tzinfo=UTC)  # a Monday


class Task(greenlet):
    def __init__(self, run, process):
        super().__init__(run)
        self.process = process
        self.waits = 0  # a wake-up that was meant for an earlier wait is ignored


class Scheduler:
    """Each thread belongs to a process, which is any object with `is_alive` and `clock_error`."""

    def __init__(self):
        self.now = 1000.0
        self.outside = SimpleNamespace(is_alive=True, clock_error=0)  # the test itself, and the operator's commands
        self._main = getcurrent()
        self._queue, self._order, self._tasks = [], itertools.count(), []

    @property
    def process(self):
        return getattr(getcurrent(), "process", self.outside)

    def monotonic(self):
        self.now += 1e-6  # as on a real clock, no two readings are the same
        return self.now

    def wall_time(self, zone=UTC):
        return (NOON + timedelta(seconds=self.now - 1000 + self.process.clock_error)).astimezone(zone)

    def spawn(self, run, process=None):
        task = Task(run, process or self.process)
        task.parent = self._main
        self._tasks = [*(other for other in self._tasks if not other.dead), task]
        self.wake(task)

    def wake(self, task, after=0):
        heapq.heappush(self._queue, (self.now + after, next(self._order), task, task.waits))

    def sleep(self, seconds):
        """Until the time has passed, or somebody wakes the thread."""
        task = getcurrent()
        if task is self._main:
            return self.run(seconds)
        if seconds is not None and seconds < math.inf:
            self.wake(task, max(seconds, 0))
        self._main.switch()
        task.waits += 1
        return None

    def run(self, seconds):
        end = self.now + seconds
        while self._queue and self._queue[0][0] <= end:
            at, _, task, waits = heapq.heappop(self._queue)
            if waits == task.waits and task.process.is_alive and not task.dead:
                self.now = max(self.now, at)
                task.switch()
        self.now = max(self.now, end)

    def close(self):
        for task in self._tasks:
            while task:  # it may wait again as it unwinds
                task.throw()

    def time_module(self):
        return SimpleNamespace(monotonic=self.monotonic, sleep=self.sleep)

    def datetime_class(self):
        return type("datetime", (datetime,), {"now": staticmethod(self.wall_time)})

    def threading_module(self):
        return SimpleNamespace(
            Thread=lambda target, args=(), **_: Thread(self, lambda: target(*args)),
            Timer=lambda seconds, target, kwargs: Thread(self, lambda: target(**kwargs), seconds),
            Event=lambda: Event(self),
            Lock=Lock,
        )


class Lock:
    """The agent never waits while it holds a lock, so no thread can find one taken."""

    is_taken = False

    def __enter__(self):
        assert not self.is_taken
        self.is_taken = True

    def __exit__(self, *exception):
        self.is_taken = False


class Event:
    def __init__(self, scheduler):
        self._scheduler, self._is_set, self._waiting = scheduler, False, []

    def is_set(self):
        return self._is_set

    def clear(self):
        self._is_set = False

    def set(self):
        self._is_set = True
        for task in self._waiting:
            self._scheduler.wake(task)

    def wait(self, timeout=None):
        if not self._is_set:
            self._waiting.append(getcurrent())
            self._scheduler.sleep(timeout)
            self._waiting.remove(getcurrent())
        return self._is_set


class Thread:
    def __init__(self, scheduler, run, delay=0):
        self._scheduler, self._run, self._delay = scheduler, run, delay
        self._cancelled, self._ended = Event(scheduler), Event(scheduler)

    def start(self):
        self._scheduler.spawn(self._work)

    def cancel(self):
        self._cancelled.set()

    def join(self, timeout=None):
        self._ended.wait(timeout)

    def _work(self):
        if not (self._delay and self._cancelled.wait(self._delay)):
            self._run()
        self._ended.set()
