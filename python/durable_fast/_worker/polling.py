"""One poll for one kind of task, with the retries that the protocol allows."""

import itertools
from collections.abc import Callable
from typing import Literal

from .._client import PollResponse
from .._client.tasks import retry_delay
from .._transport.refusals import is_outage
from ..errors import DurableError
from .session import Session, backoff, is_unregistered, log

TaskKind = Literal["workflow", "activity", "query"]
OnPollRetry = Callable[[str, int, float, Exception], object]


class Poller:
    def __init__(self, session: Session, kind: TaskKind, on_retry: OnPollRetry | None) -> None:
        self.kind = kind
        self._session = session
        self._on_retry = on_retry
        self._send: Callable[..., PollResponse] = getattr(
            session.tasks, f"poll_{kind}_task_response"
        )
        self._fields = {"history_page_size": 1000} if kind == "workflow" else {}
        self._numbers = itertools.count()

    def poll(self, timeout: int) -> PollResponse | None:
        """The backend's answer, or `None` if the worker began to stop during a backoff."""
        session = self._session
        # After a lost answer, the same id gets back the task that was leased for it.
        request_id = f"{session.worker_id}-{self.kind}-{next(self._numbers)}"
        attempt, must_register = 0, False
        while True:
            try:
                if must_register:
                    session.register()
                return self._send(
                    session.worker_id,
                    session.task_queue,
                    timeout=timeout,
                    poll_request_id=request_id,
                    **self._fields,
                )
            except DurableError as error:
                asked = retry_delay(error)
                forgotten = is_unregistered(error) and not must_register
                if asked is None and not forgotten and not (timeout and is_outage(error)):
                    raise
                attempt, must_register = attempt + 1, forgotten
                delay = backoff(attempt, asked or 0)
                if session.stopping.is_set():
                    return None
                if self._on_retry is not None:
                    self._on_retry(self.kind, attempt, delay, error)
                elif attempt == 1:
                    log.warning("A %s poll failed, and is tried again: %s", self.kind, error)
                if session.stopping.wait(delay):
                    return None
