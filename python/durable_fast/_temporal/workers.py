"""The workers of this process: their registrations, their long polls and their leases."""

import collections
import concurrent.futures
import functools
import itertools
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from temporalio.api.enums.v1 import TaskQueueKind
from temporalio.api.taskqueue.v1 import StickyExecutionAttributes, TaskQueue
from temporalio.api.workflowservice.v1 import (
    PollActivityTaskQueueRequest,
    PollActivityTaskQueueResponse,
    PollWorkflowTaskQueueRequest,
    PollWorkflowTaskQueueResponse,
)
from temporalio.service import RPCError

from .._protocol.dispatch import Call, Json, Refusal
from .._protocol.shapes import parse
from .bodies import Poll, Registration
from .cluster import IDENTITY_SUFFIX, Recent
from .history import History
from .payloads import duration
from .rpc import Method, Rpc, is_busy, timed_out

T = TypeVar("T")

LEASE_SECONDS = 10
HEARTBEAT_SECONDS = 2

_POLL_SECONDS = 70
_SHORTEST_WAIT = 0.2
"""Temporal has only long polls, so even a poll that must not wait gives one time to answer."""
_STICKY_SECONDS = 3
_CACHED_RUNS = 2000


class Inbox(Generic[T]):
    """Tasks of one kind, and the long polls that bring them.

    A poll outlives the request that started it, since cancelling it could lose a task on its way.
    New polls start only while somebody waits, so a busy worker takes no more work.
    """

    def __init__(
        self,
        rpc: Rpc,
        method: Method[Any] | None = None,
        requests: Sequence[Any] = (),
        divert: Callable[[Any], bool] | None = None,
    ) -> None:
        self._starts = [
            functools.partial(rpc.start, method, request, _POLL_SECONDS)
            for request in requests
            if method
        ]
        self._divert = divert
        self._polls: dict[int, concurrent.futures.Future[Any]] = {}
        self._tasks: collections.deque[tuple[T, float]] = collections.deque()
        self._error: BaseException | None = None
        self._changed = threading.Condition()
        self._closed = False

    def put(self, task: T) -> None:
        with self._changed:
            self._tasks.append((task, time.monotonic()))
            self._changed.notify()

    def take(self, deadline: float) -> tuple[T, float] | None:
        """A task and the time at which it arrived."""
        with self._changed:
            while not self._closed:
                if self._tasks:
                    return self._tasks.popleft()
                error, self._error = self._error, None
                if error is not None:
                    raise error
                left = deadline - time.monotonic()
                if left <= 0:
                    break
                if not self._start_polls():
                    self._changed.wait(min(left, _POLL_SECONDS))
        return None

    def _start_polls(self) -> bool:
        """True if one is over already."""
        for slot, start in enumerate(self._starts):
            if slot not in self._polls:
                poll = self._polls[slot] = start()
                poll.add_done_callback(functools.partial(self._arrived, slot))
        return len(self._polls) < len(self._starts)

    def _arrived(self, slot: int, poll: concurrent.futures.Future[Any]) -> None:
        with self._changed:
            del self._polls[slot]
            if poll.cancelled():
                self._closed = True
            elif (error := poll.exception()) is not None:
                if not (isinstance(error, RPCError) and timed_out(error)):
                    self._error = error
            elif (task := poll.result()).task_token and not (self._divert and self._divert(task)):
                self._tasks.append((task, time.monotonic()))
            self._changed.notify()

    def close(self) -> list[T]:
        """End the polls, and give the tasks that nobody took."""
        with self._changed:
            self._closed = True
            for poll in list(self._polls.values()):
                poll.cancel()
            self._changed.notify_all()
            left = [task for task, _ in self._tasks]
            self._tasks.clear()
        return left


class Worker:
    def __init__(
        self, rpc: Rpc, namespace: str, registration: Registration, *, is_sticky: bool = True
    ) -> None:
        self.id = registration.worker_id or uuid.uuid4().hex
        self.identity = self.id + IDENTITY_SUFFIX
        self.namespace = namespace
        self.queue = registration.task_queue
        self.workflow_types = frozenset(registration.supported_workflow_types)
        self.activity_types = frozenset(registration.supported_activity_types)
        self.draining = False
        self.is_sticky = is_sticky
        """It asks for the later tasks of the runs that it has served."""
        self.histories: Recent[str, History] = Recent(_CACHED_RUNS)
        """By run id: where the fold stood after the last task that this worker answered."""

        shared = TaskQueue(name=self.queue, kind=TaskQueueKind.TASK_QUEUE_KIND_NORMAL)
        own = TaskQueue(
            name=f"durable-fast-{uuid.uuid4().hex}",
            kind=TaskQueueKind.TASK_QUEUE_KIND_STICKY,
            normal_name=self.queue,
        )
        self.sticky = StickyExecutionAttributes(
            worker_task_queue=own, schedule_to_start_timeout=duration(_STICKY_SECONDS)
        )
        queues = (own, shared) if is_sticky else (shared,)
        who: Json = {"namespace": namespace, "identity": self.identity}
        self.query_tasks: Inbox[Any] = Inbox(rpc)
        self.workflow_tasks: Inbox[PollWorkflowTaskQueueResponse] = Inbox(
            rpc,
            rpc.workflow.poll_workflow_task_queue,
            [PollWorkflowTaskQueueRequest(task_queue=queue, **who) for queue in queues],
            self._divert_query,
        )
        self.activity_tasks: Inbox[PollActivityTaskQueueResponse] = Inbox(
            rpc,
            rpc.workflow.poll_activity_task_queue,
            [PollActivityTaskQueueRequest(task_queue=shared, **who)],
        )

    def _divert_query(self, task: PollWorkflowTaskQueueResponse) -> bool:
        is_query = task.HasField("query")
        if is_query:
            self.query_tasks.put((task, None))
        return is_query


class Workers:
    def __init__(self) -> None:
        self.by_id: dict[tuple[str, str], Worker] = {}

    def poll(
        self,
        call: Call,
        inbox_of: Callable[[Worker], Inbox[T]],
        lease: Callable[[Worker, T, float], Json | None],
    ) -> tuple[int, Json]:
        """Answer a poll with the first task that `lease` passes on. It also gets the task's age."""
        poll = parse(call.body, Poll)
        worker = self.by_id.get((call.namespace, poll.worker_id))
        if worker is None:
            raise Refusal(412, "worker_not_registered", f"no worker {poll.worker_id!r} registered")
        if worker.queue != poll.task_queue:
            raise Refusal(409, "task_queue_mismatch", f"the worker's queue is {worker.queue!r}")
        deadline = time.monotonic() + max(poll.timeout_seconds, _SHORTEST_WAIT)
        try:
            while taken := inbox_of(worker).take(deadline):
                if task := lease(worker, taken[0], time.monotonic() - taken[1]):
                    return 200, {"task": task, "poll_status": "leased"}
        except RPCError as error:
            if not is_busy(error):
                raise
            status = "long_poll_capacity_exhausted"
            raise Refusal(
                429, status, error.message, task=None, poll_status=status, retryable=True
            ) from None
        return 200, {"task": None, "poll_status": "draining" if worker.draining else "empty"}


class Lease:
    """A task that a worker holds. Temporal's token for it stays here."""

    _numbers = itertools.count(1)

    def __init__(self, worker: Worker) -> None:
        self.id = f"t{next(self._numbers)}"
        self.worker = worker
        self.renewed_at = time.monotonic()


L = TypeVar("L", bound=Lease)


class Leases(dict[str, L]):
    def add(self, lease: L) -> L:
        self[lease.id] = lease
        return lease

    def of(self, call: Call) -> L:
        lease = self.get(call.params[0])
        if lease is None:
            raise lease_lost(call.params[0], "task_not_leased")
        if lease.worker.id != call.body.get("lease_owner"):
            raise lease_lost(lease.id, "lease_owner_mismatch")
        return lease

    def held_by(self, worker: Worker) -> list[L]:
        return [lease for lease in list(self.values()) if lease.worker is worker]

    def drop(self, lease: L) -> None:
        self.pop(lease.id, None)


def why_gone(error: RPCError) -> str:
    return "run_closed" if "execution already completed" in error.message else "lease_expired"


def lease_lost(task_id: str, reason: str) -> Refusal:
    message = "the task was answered already, it timed out, or its run has closed"
    return Refusal(409, reason, message, task_id=task_id, can_continue=False)
