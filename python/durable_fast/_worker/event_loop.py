"""The event loop on which `async def` activities run."""

import threading
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

from . import threads

if TYPE_CHECKING:
    import asyncio


class EventLoop:
    """The caller's loop under `async with`; otherwise one of its own, started when needed."""

    def __init__(self, owner: object, loop: "asyncio.AbstractEventLoop | None") -> None:
        self._owner = owner
        self._loop = loop
        self._is_own = False
        self._lock = threading.Lock()

    def run(self, awaitable: Awaitable[Any]) -> Any:
        """Wait, on another thread, for `awaitable`. It sees this thread's context variables."""
        import asyncio

        async def outcome() -> tuple[Any, BaseException | None]:
            try:
                return await awaitable, None
            except BaseException as error:  # `SystemExit` would stop the loop.
                return None, error

        with self._lock:
            if self._loop is None:
                self._loop, self._is_own = asyncio.new_event_loop(), True
                threads.spawn(self._owner, "async-activities", self._serve, self._loop)
        value, error = asyncio.run_coroutine_threadsafe(outcome(), self._loop).result()
        if error is not None:
            raise error
        return value

    @staticmethod
    def _serve(loop: "asyncio.AbstractEventLoop") -> None:
        import asyncio

        with asyncio.Runner(loop_factory=lambda: loop):
            loop.run_forever()

    def close(self) -> None:
        if self._is_own and self._loop is not None:
            self._loop.call_soon_threadsafe(self._loop.stop)
