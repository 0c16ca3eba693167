"""Threads that never keep a process alive, so that shutdown can end on time."""

import queue
import threading
from collections.abc import Callable
from typing import Any

_own = threading.local()


def spawn(owner: object, name: str, target: Callable[..., None], *args: Any) -> threading.Thread:
    def body() -> None:
        _own.owner = owner
        target(*args)

    thread = threading.Thread(target=body, name=f"durable-fast-{name}", daemon=True)
    thread.start()
    return thread


def adopt(owner: object) -> object:
    """Count this thread as one of `owner`'s, and give its former owner."""
    former, _own.owner = getattr(_own, "owner", None), owner
    return former


def belongs_to(owner: object) -> bool:
    return getattr(_own, "owner", None) is owner


class Slots:
    """A counting semaphore. A blocked `take` is ended by a `give`."""

    def __init__(self, count: int) -> None:
        self._free: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(count):
            self.give()

    def take(self) -> None:
        self._free.get()

    def try_take(self) -> bool:
        try:
            self._free.get_nowait()
        except queue.Empty:
            return False
        return True

    def give(self) -> None:
        self._free.put(None)


class Pool:
    """Starts each job at once, on an idle thread or a new one. Callers bound their number."""

    def __init__(self, owner: object) -> None:
        self._owner = owner
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._quiet = threading.Condition(self._lock)
        self._threads = self._busy = 0

    def submit(self, job: Callable[..., None], *args: Any) -> None:
        """`job` must not raise."""
        with self._lock:
            self._busy += 1
            grow = self._busy > self._threads
            self._threads += grow
        self._jobs.put((job, args))
        if grow:
            spawn(self._owner, "task", self._work)

    def _work(self) -> None:
        while (item := self._jobs.get()) is not None:
            item[0](*item[1])
            del item
            with self._lock:
                self._busy -= 1
                if not self._busy:
                    self._quiet.notify_all()
        self._jobs.put(None)

    def wait(self, timeout: float) -> bool:
        """Whether all jobs ended within `timeout`."""
        with self._quiet:
            return self._quiet.wait_for(lambda: not self._busy, timeout)

    def close(self) -> None:
        self._jobs.put(None)
