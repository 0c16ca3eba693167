"""The replayer: a fold over the inputs of one run's history."""

import contextvars
import heapq
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from greenlet import getcurrent

from .. import _failures, _values
from .._core import Matcher
from .._definitions import lookup
from .._protocol import names
from ..errors import CodecError, NonDeterministicWorkflow, Unsupported, WorkflowCancelled
from .context import WorkflowContext
from .fibers import BAD_CODE, Unwind, log
from .messages import Messages
from .operations import Condition, wait
from .state import RunState
from .streams import Streams

_T = TypeVar("_T")

_SIGNAL, _UPDATE = 2, 3
_ENDINGS = {
    "complete_workflow": "the end of the workflow",
    "continue_as_new": "continue-as-new",
}


class Run(RunState):
    """A workflow and the history that it has been fed. A cached run is this fold, paused.

    Every call, `close` included, must come from the thread that made the first.
    """

    def __init__(
        self,
        workflow: Callable[..., Any],
        matcher: Matcher,
        workflow_id: str,
        run_id: str,
        arguments: str | None,
    ) -> None:
        super().__init__(matcher, workflow_id, run_id)
        self._workflow = workflow
        self._definition = lookup(workflow, "workflow")
        self._arguments = arguments
        self._context = contextvars.Context()
        self._begun = False
        self.messages = Messages(self, self._definition, self._escape)
        self.streams = Streams()

    def advance(self, seen_through: float = 0) -> None:
        """Feed the inputs that the matcher holds. Raises what fails the task.

        Events up to `seen_through` are known to have been handled by an earlier task.
        """
        self.seen_through = seen_through
        self._inside(self._fold)
        if self.fault is not None:
            raise self.fault

    def query(self, name: str, blob: str | None) -> str:
        self.replaying = False
        return self._inside(self.messages.call, "query", name, blob)

    def close(self) -> None:
        self.replaying = True
        super().close()

    def next_deadline(self) -> int | None:
        """The earliest deadline of an open wait."""
        deadlines = self.deadlines
        while deadlines and deadlines[0][2]._order:
            heapq.heappop(deadlines)
        return deadlines[0][0] if deadlines else None

    def _inside(self, call: Callable[..., _T], *args: Any) -> _T:
        self.current = getcurrent()
        try:
            return self._context.run(call, *args)
        finally:
            self.current = None

    def _fold(self) -> None:
        was_over = self.over
        try:
            self._feed_all()
        except Unwind:
            pass
        except BaseException as error:
            self.latch(error)
        if self.fault is None:
            self._check_nothing_is_left()
        if self.fault is None and self.over and not was_over and not self.replaying:
            self._warn_of_loose_ends()

    def _feed_all(self) -> None:
        matcher, steps = self.matcher, self.steps
        if not self._begun:
            self._begun = True
            self.replaying = self.seen_through > 0 or matcher.next_step > 1
            self.ready.append(self.fiber(self._main, self._context))
            self.drain()
            self._end_waits()
        while not self.over and (item := matcher.next_input()) is not None:
            kind, number, time, steps_ahead, subject, data = item
            self.reach(number, time, steps_ahead)
            if kind < _SIGNAL:
                if (step := steps.pop(subject, None)) is not None:
                    step._resolve(kind, data)
                else:
                    self.early[subject] = kind, data
            elif kind == _SIGNAL:
                self._receive_signal(subject, data)
            elif kind == _UPDATE:
                self.messages.receive_update(subject, *data)
            elif time is None:
                self.now = max(self.now, self.next_deadline() or 0)
            if self.ready:
                self.drain()
            if self.conditions or self.deadlines:
                self._end_waits()

    def _end_waits(self) -> None:
        """End waits one at a time, so that each fiber wakes to a true predicate."""
        while not self.over:
            progressed = False
            for condition in tuple(self.conditions):
                if not self.over and not condition._order and condition._test():
                    progressed = True
                    self.drain()
            if progressed:
                continue
            deadline = self.next_deadline()
            if deadline is None or deadline > self.now:
                return
            heapq.heappop(self.deadlines)[2]._expire()
            self.drain()

    def _main(self) -> None:
        workflow = self._workflow
        ctx = WorkflowContext(self, workflow, self.messages, self.streams)
        try:
            args = self._definition.bind(_values.load_arguments(self._arguments))
        except CodecError as unreadable:
            self.halt(unreadable)
        try:
            if isinstance(workflow, type):
                instance = workflow()
                self.messages.adopt(instance)
                result = instance.run(ctx, *args)
            else:
                result = workflow(ctx, *args)
        except Exception as error:
            if self.compensating and not self.over and not isinstance(error, BAD_CODE):
                self.current.shields += 1  # A branch's saga is not left half undone.
                wait(Condition(self, lambda: not self.compensating, "compensations"))
            self._escape(error)
            return
        try:
            self.end(
                {"type": "complete_workflow", "result": _values.envelope(_values.dump(result))}
            )
        except CodecError as error:
            error.args = (f"the result of {self._definition} cannot be encoded: {error}",)
            self._fail(error)

    def _escape(self, error: Exception) -> None:
        if isinstance(error, BAD_CODE):
            self.latch(error)
        else:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        command = {"type": "fail_workflow", **_failures.command_fields(error)}
        if isinstance(error, WorkflowCancelled) and self.cancellation is not None:
            command["cancelled"] = True
        elif not self.replaying and not self.over:
            log.warning("The code of %s raised", self, exc_info=error)
        self.end(command)

    def _receive_signal(self, name: str, blob: str | None) -> None:
        try:
            args = _values.load_arguments(blob)
            if name == names.STREAM_SIGNAL:
                self.streams.receive(args)
        except (ValueError, Unsupported) as malformed:
            self.messages.drop_signal(name, malformed)
            return
        if name == names.CANCEL_SIGNAL:
            self._cancel(str(args[0]) if args and args[0] else "cancellation was requested")
        elif name not in (names.STREAM_SIGNAL, names.WAKE_SIGNAL):
            self.messages.receive_signal(name, args)

    def _cancel(self, reason: str) -> None:
        if self.cancellation is not None:
            return
        self.cancellation = reason
        main, *branches = self.fibers
        # Branches go first, so that their sagas have begun when the main fiber gives way.
        for fiber in (*branches, main):
            if fiber.capture is None:
                self.interrupt(fiber, WorkflowCancelled(reason))

    def _check_nothing_is_left(self) -> None:
        if self.terminal is None:
            instead = "no further step"
        elif self.terminal["type"] == "fail_workflow":
            instead = f"the workflow's failure ({self.terminal['message']})"
        else:
            instead = _ENDINGS[self.terminal["type"]]
        try:
            self.matcher.finish(instead)
        except NonDeterministicWorkflow as mismatch:
            self.over, self.fault = True, mismatch

    def _warn_of_loose_ends(self) -> None:
        assert self.terminal is not None
        if self.terminal["type"] == "fail_workflow":
            return
        never_started = [each._label() for each in self.loose if each._fresh]
        if never_started:
            text = f"{self} ended without starting {', '.join(never_started[:5])}"
            warnings.warn(f"{text}: call start() on it, or wait for it", RuntimeWarning, 1)
        for branch in self.loose:
            if not branch._fresh:
                what = branch._label()
                log.warning("%s of %s failed unnoticed", what, self, exc_info=branch._error)
