"""Threads that wait for a topic, and the means to wake them."""

import threading
from collections.abc import Sequence
from contextvars import ContextVar

BROADCAST = "*"
"""A topic that starts so wakes all its waiters. Any other is a lane, and wakes one."""


class Waiter:
    __slots__ = ("bell", "reasons", "topics")

    def __init__(self, topics: Sequence[str]) -> None:
        self.topics = topics
        self.reasons: list[str] = []
        """What it was woken for and has not looked at yet. The bell is open while there are any."""
        self.bell = threading.Lock()
        self.bell.acquire()

    def ring(self, topic: str) -> None:
        if not self.reasons:
            self.bell.release()
        self.reasons.append(topic)


class Caller:
    """The far end of a request, which may go away while the request waits."""

    gone = False
    waiter: Waiter | None = None


CALLER: ContextVar[Caller | None] = ContextVar("caller", default=None)


class Waiters:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_topic: dict[str, dict[Waiter, None]] = {}
        self._all: set[Waiter] = set()
        self._anyone = threading.Event()
        self.closed = threading.Event()

    def add(self, topics: Sequence[str]) -> Waiter:
        waiter = Waiter(topics)
        with self._lock:
            self._all.add(waiter)
            for topic in topics:
                self._by_topic.setdefault(topic, {})[waiter] = None
        if not self._anyone.is_set():
            self._anyone.set()
        return waiter

    def remove(self, waiter: Waiter) -> None:
        with self._lock:
            self._all.discard(waiter)
            for topic in waiter.topics:
                waiting = self._by_topic.get(topic, {})
                waiting.pop(waiter, None)
                if not waiting:
                    self._by_topic.pop(topic, None)
        if waiter.reasons:  # A task that it was woken for is now another poller's.
            self.notify([topic for topic in waiter.reasons if topic[0] != BROADCAST])

    def sleep(self, waiter: Waiter, seconds: float) -> None:
        rang = waiter.bell.acquire(timeout=seconds)
        with self._lock:
            if waiter.reasons and not rang:
                waiter.bell.acquire()
            # It will take one task at most, so it hands on the rest when it leaves.
            del waiter.reasons[:1]
            if waiter.reasons:
                waiter.bell.release()

    def notify(self, topics: Sequence[str]) -> None:
        with self._lock:
            for topic in topics:
                waiting = self._by_topic.get(topic)
                if not waiting:
                    continue
                if topic[0] == BROADCAST:
                    for waiter in waiting:
                        if not waiter.reasons:
                            waiter.ring(topic)
                else:
                    waiter = min(waiting, key=_backlog)
                    if len(waiter.reasons) < len(waiting):
                        waiter.ring(topic)

    def notify_all(self) -> None:
        with self._lock:
            for waiter in self._all:
                if not waiter.reasons:
                    waiter.ring(BROADCAST)

    def hang_up(self, caller: Caller) -> None:
        with self._lock:
            caller.gone = True
            if caller.waiter is not None:
                caller.waiter.ring(BROADCAST)

    def waiting(self) -> int:
        return len(self._all)

    def pause(self, seconds: float) -> bool:
        if not self.closed.wait(seconds) and not self._all:
            self._anyone.clear()
            if not self._all and not self.closed.is_set():
                self._anyone.wait()
        return not self.closed.is_set()

    def close(self) -> None:
        self.closed.set()
        self._anyone.set()
        self.notify_all()


def _backlog(waiter: Waiter) -> int:
    return len(waiter.reasons)
