"""What a route's handler works with: transactions, and waits for what they change."""

import threading
import time
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, TypeVar

from ..errors import TransportError
from .storage.base import Mode, Session, Store
from .tx import Tail, Tx
from .waiters import CALLER, Caller, Waiters

K = TypeVar("K")
T = TypeVar("T")

_CACHE_ENTRIES = 2048
_RECHECK_SECONDS = 2.0
"""A waiter looks again this often, in case a process died between its commit and its call."""


def remember(cache: dict[K, T], key: K, value: T) -> None:
    """Keep a value in a cache that starts afresh when it is full."""
    if len(cache) >= _CACHE_ENTRIES:
        cache.clear()
    cache[key] = value


class Host:
    def __init__(self, store: Store, clock: Callable[[], float] | None, remote: bool) -> None:
        self.store = store
        self.remote = remote
        self._clock = clock
        self.reset()

    def reset(self) -> None:
        """Forget all that belongs to this process's threads."""
        self.waiters = Waiters()
        self.workers: dict[tuple[str, str], Any] = {}
        """Registrations as last read. A worker in this process changes its own only here."""
        self.answered_polls: dict[str, None] = {}
        self._tails: dict[str, Tail] = {}
        self.sweep_at = 0.0
        """When, in monotonic time, to look for due work."""
        self.sweep_sooner = threading.Event()
        self.last_sweep = 0.0 if self.remote else inf
        """When this process last reached the database. A server may have been down for long."""
        self.leases_spared_until = 0.0

    def read(self, work: Callable[[Tx], T]) -> T:
        return self.write(work, Mode.READ)

    def write(self, work: Callable[[Tx], T], mode: Mode = Mode.DURABLE) -> T:
        """Run `work` atomically. It is on disk when this returns, unless `mode` says otherwise."""
        store, clock = self.store, self._clock

        def attempt(session: Session) -> tuple[T, Tx]:
            if self.waiters.closed.is_set():
                raise TransportError("the engine is closed")
            real = round(store.time(), 6)
            now = round(float(clock()), 6) if clock else real
            tx = Tx(session, store.dialect, now, real, self._tails)
            value = work(tx)
            tx.finish()
            return value, tx

        value, tx = store.transact(attempt, mode)
        for run_id, tail in tx.new_tails:
            if tail is None:
                self._tails.pop(run_id, None)
            else:
                remember(self._tails, run_id, tail)
        if tx.topics:
            self.waiters.notify(tx.topics)
        if tx.due_in < 60:
            self.sweep_within(tx.due_in)
        return value

    def sweep_within(self, seconds: float) -> None:
        when = time.monotonic() + seconds
        if when < self.sweep_at:
            self.sweep_at = when
            self.sweep_sooner.set()

    def wait(
        self,
        topics: Sequence[str],
        seconds: float,
        look: Callable[[], T | None],
        recheck: float = _RECHECK_SECONDS,
    ) -> T | None:
        """The first value of `look()` that is not `None`, tried now and after each topic.

        A transaction wakes all waiters of a topic that starts with `*` by adding it to `tx.topics`.
        """
        if seconds <= 0:
            return look()
        deadline = time.monotonic() + seconds
        waiters = self.waiters
        caller = CALLER.get() or Caller()
        waiter = caller.waiter = waiters.add(topics)
        try:
            while (found := look()) is None and (left := deadline - time.monotonic()) > 0:
                if not caller.gone:
                    waiters.sleep(waiter, min(left, recheck))
                if caller.gone or waiters.closed.is_set():
                    break
            return found
        finally:
            waiters.remove(waiter)
