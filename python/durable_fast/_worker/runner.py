"""The thread on which all workflow code runs, with its cache of live runs and its watchdog.

A fiber can only be resumed on the thread that made it, so one thread owns them all. It does no
I/O: other threads fetch history and send answers.
"""

import contextlib
import sys
import threading
import traceback
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any, TypeVar

from .._core import Bell
from .._workflow.fibers import Misuse, Unwind
from .._workflow.run import Run
from . import threads

_T = TypeVar("_T")

_TICK_MS = 250
_IDLE_MS = 3_600_000
STALL_TICKS = 20
"""Ticks are counted, not timed, so that a frozen or starved process accuses nobody."""


class Stalled(Misuse):
    """Workflow code held the worker without yielding."""


class Cache:
    """The paused runs of one thread, least recently used first."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._runs: OrderedDict[str, Run] = OrderedDict()
        self.active: Run | None = None
        """The run being fed, whose progress the watchdog follows."""

    def take(self, run_id: str) -> Run | None:
        return self._runs.pop(run_id, None)

    def keep(self, run: Run) -> None:
        self._runs[run.run_id] = run
        self.shrink(self._capacity)

    def evict(self, run_id: str) -> None:
        if (run := self.take(run_id)) is not None:
            run.close()

    def shrink(self, size: int) -> None:
        while len(self._runs) > size:
            self._runs.popitem(last=False)[1].close()


class _Job:
    __slots__ = ("args", "call", "done", "error", "lane", "value")

    def __init__(self, call: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.call, self.args = call, args
        self.value: Any = None
        self.error: BaseException | None = None
        self.lane: tuple[int, Cache] | None = None
        """The thread and cache that have the job, while it runs."""
        self.done = Bell()


class Runner:
    def __init__(self, owner: object, capacity: int) -> None:
        self._owner = owner
        self._capacity = capacity
        self._jobs: deque[_Job | None] = deque()
        self._has_jobs = Bell()
        self._lock = threading.Lock()
        self._closed = False
        self._thread = threads.spawn(owner, "workflows", self._work)

    def call(self, call: Callable[..., _T], *args: Any) -> _T:
        """Run `call(cache, *args)` on the workflow thread, and wait for it."""
        job = _Job(call, args)
        self._jobs.append(job)
        still, seen = 0, None
        while not job.done.wait(_TICK_MS, self._has_jobs):
            lane = job.lane
            if lane is None:
                if self._closed:
                    raise Stalled("the worker has stopped")
                continue
            run = lane[1].active
            progress = None if run is None else run.last_input
            still, seen = still + 1 if progress == seen else 0, progress
            if still >= STALL_TICKS:
                self._replace_thread(job)
        if job.error is not None:
            raise job.error
        value: _T = job.value
        return value

    def close(self, timeout: float) -> None:
        self._closed = True
        self._jobs.append(None)
        Bell.ring_all([self._has_jobs])
        self._thread.join(timeout)

    def _work(self) -> None:
        cache = Cache(self._capacity)
        lane = threading.get_ident(), cache
        with contextlib.suppress(Unwind):
            done = None
            while (job := self._next_job(done)) is not None:
                job.lane = lane
                try:
                    job.value = job.call(cache, *job.args)
                except BaseException as error:
                    job.error = error
                cache.active = None
                with self._lock:
                    if job.lane is None:
                        break  # Another thread has taken over.
                    job.lane = None
                done = job.done
                del job
        cache.shrink(0)

    def _next_job(self, done: Bell | None) -> _Job | None:
        """Report the last job and wait in one step, so that its caller finds the GIL free."""
        self._has_jobs.wait(0 if self._jobs else _IDLE_MS, done)
        while not self._jobs:
            self._has_jobs.wait(_IDLE_MS)
        return self._jobs.popleft()

    def _replace_thread(self, job: _Job) -> None:
        """Give up the stuck thread and its cache, so that other runs go on."""
        import ctypes

        with self._lock:
            if job.lane is None:
                return
            ident, job.lane = job.lane[0], None
            frames = traceback.extract_stack(sys._current_frames()[ident])
            # This ends a loop in Python. A blocked call ends the thread when it returns.
            interrupt = ctypes.pythonapi.PyThreadState_SetAsyncExc
            interrupt(ctypes.c_ulong(ident), ctypes.py_object(Unwind))
        self._thread = threads.spawn(self._owner, "workflows", self._work)
        raise Stalled(
            f"workflow code held the worker for {STALL_TICKS * _TICK_MS / 1000:g} s without"
            " yielding. Use ctx.sleep or ctx.wait_condition to wait, and an activity for slow"
            " work. It was at:\n" + "".join(frames.format()[-8:])
        )
