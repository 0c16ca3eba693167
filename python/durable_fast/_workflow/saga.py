"""Sagas: compensations that undo finished steps when a later one fails."""

import inspect
from collections.abc import Callable
from types import TracebackType
from typing import Any, Self, Unpack, overload

from .._definitions import Name
from .._options import ActivityOptions
from ..errors import ActivityFailed, SagaCompensationFailed
from . import calls
from .fibers import BAD_CODE, Misuse
from .operations import wait
from .signatures import Method, R, Ts
from .state import RunState
from .steps import ActivityStep


class Saga:
    """A list of compensations. As a context manager, it runs them if an exception escapes."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._steps: list[ActivityStep[Any]] = []
        self._begun = False

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, Exception):
            self.compensate(error)

    def run(self, function: Callable[[Self], R] | Callable[[], R], /) -> R:
        """Call `function`, with this saga if it takes an argument, as in a `with` block."""
        with self:
            args = (self,) if inspect.signature(function).parameters else ()
            return function(*args)

    @overload
    def add_compensation(
        self, activity: Method[*Ts, Any], /, *args: *Ts, **options: Unpack[ActivityOptions]
    ) -> None: ...
    @overload
    def add_compensation(
        self, activity: Callable[[*Ts], Any], /, *args: *Ts, **options: Unpack[ActivityOptions]
    ) -> None: ...
    @overload
    def add_compensation(
        self, activity: Name, /, *args: Any, **options: Unpack[ActivityOptions]
    ) -> None: ...
    def add_compensation(self, activity: Any, /, *args: Any, **options: Any) -> None:  # type: ignore[misc]
        """Register the activity that undoes the step just finished."""
        self._run.check("Saga.add_compensation", False)
        if self._begun:
            raise Misuse("a compensation cannot be added once the saga has begun to compensate")
        self._steps.append(calls.activity(self._run, activity, args, Any, options))

    def compensate(self, failure: BaseException, /) -> None:
        """Run the compensations, newest first, and return. A second call does nothing.

        Cancellation does not interrupt them. The first that fails for good stops the rest.
        """
        run = self._run
        if isinstance(failure, BAD_CODE):
            raise failure  # A bad deploy undoes nothing: the run waits for corrected code.
        run.check("Saga.compensate", True)
        if self._begun:
            return
        self._begun = True
        fiber = run.current
        fiber.shields += 1
        run.compensating += 1
        try:
            while self._steps:
                step = self._steps.pop()
                try:
                    wait(step)
                except ActivityFailed as error:
                    raise SagaCompensationFailed(
                        failure=failure,
                        compensation_failure=error,
                        activity_type=step._name,
                        registration_order=len(self._steps) + 1,
                    ) from error
        finally:
            fiber.shields -= 1
            run.compensating -= 1
