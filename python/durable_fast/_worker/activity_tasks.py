"""Running an activity task and reporting its outcome."""

import contextvars
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from .. import _failures, _values
from .._client import PollResponse
from .._protocol.payloads import blob_of
from .._protocol.routes import Route
from ..errors import ActivityCancelled, ApplicationError, CodecError, DurableError, Unsupported
from . import refusals
from .activity_context import ActivityContext, running
from .event_loop import EventLoop
from .registry import Registry
from .session import Session, log, report_dropped
from .threads import Pool

_Task = Mapping[str, Any]


class ActivityTasks:
    def __init__(
        self,
        session: Session,
        registry: Registry,
        pool: Pool,
        loop: EventLoop,
        around: Callable[[], AbstractContextManager[Any]],
    ) -> None:
        self._session = session
        self._registry = registry
        self._pool = pool
        self._loop = loop
        self._around = around

    def handle(self, task: _Task, may_take: bool) -> PollResponse | None:
        """Run an activity. With `may_take`, the workflow task that follows can come back."""
        session = self._session
        context = ActivityContext(session, self._pool, task)
        # Renewing by heartbeat would hide a hang from the activity's own heartbeat timeout.
        renews = not session.lease_heartbeats and not (task.get("deadlines") or {}).get("heartbeat")
        session.leases[task["task_id"]] = context._renew_lease if renews else None
        try:
            try:
                blob = contextvars.Context().run(self._execute, task, context)
            except BaseException as error:
                if session.ended.is_set():
                    return None  # Another worker gets the task, and no attempt is used up.
                return self._fail(task, error, may_take)
            finally:
                context._finished = True
            return self._complete(task, blob, may_take)
        except DurableError as refusal:
            report_dropped(f"the outcome of activity {task.get('activity_type')!r}", refusal)
            return None
        finally:
            session.leases.pop(task["task_id"], None)

    def _execute(self, task: _Task, context: ActivityContext) -> str:
        refusals.check_codec(task)
        name, served = task["activity_type"], self._registry.activities
        if name not in served:
            message = f"no activity named {name!r} on this worker, which has {sorted(served)}"
            raise ApplicationError(message, type="UnknownActivity")
        function, definition = served[name]
        args = definition.bind(_values.load_arguments(blob_of(task.get("arguments"))))
        running.set(context)
        with self._around():
            result = function(*args)
            if isinstance(result, Awaitable):
                context._is_async = True
                result = self._loop.run(result)
        try:
            return _values.dump(result)
        except CodecError as error:
            message = f"the result of {definition} cannot be encoded: {error}"
            raise ApplicationError(message, type="CodecError", non_retryable=True) from None

    def _complete(self, task: _Task, blob: str, may_take: bool) -> PollResponse | None:
        fields = {"result": _values.envelope(blob)}
        try:
            return self._send(Route.COMPLETE_ACTIVITY_TASK, task, fields, may_take)
        except DurableError as refusal:
            if (too_large := refusals.limit_error(refusal, fields)) is None:
                raise
        return self._fail(task, too_large, may_take)

    def _fail(self, task: _Task, error: BaseException, may_take: bool) -> PollResponse | None:
        failure = _failures.describe(error)
        failure["stack_trace"] = _failures.stack_trace(error)
        if "details" in failure:
            failure["details"] = _values.envelope(failure["details"])
        # Servers compare names exactly, but listing a class covers its subclasses.
        final = (task.get("retry_policy") or {}).get("non_retryable_error_types") or ()
        if isinstance(error, ActivityCancelled | Unsupported) or any(
            cls.__name__ in final for cls in type(error).__mro__
        ):
            failure["non_retryable"] = True
        if not isinstance(error, ActivityCancelled):
            log.warning(
                "Attempt %s of activity %r failed in workflow %r",
                *(task.get("attempt_number"), task.get("activity_type"), task.get("workflow_id")),
                exc_info=error,
            )
        return self._send(Route.FAIL_ACTIVITY_TASK, task, {"failure": failure}, may_take)

    def _send(
        self, route: Route, task: _Task, fields: dict[str, Any], may_take: bool
    ) -> PollResponse | None:
        session = self._session
        if may_take and not session.stopping.is_set():
            fields = {**fields, "take": "workflow"}
        response = session.persist(session.tasks._answer, route, task, fields)
        return response if response._head is not None else None
