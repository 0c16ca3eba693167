"""Signals, queries and updates: who handles each, and what has arrived."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _failures, _values
from .._decorators import refuse_unless_plain
from .._definitions import Definition, Kind, lookup
from ..errors import ApplicationError, CodecError
from .fibers import Restriction, log
from .state import Command, RunState

_RESTRICTIONS = {
    "signal": Restriction("a signal handler", may_command=True),
    "update": Restriction("an update handler", may_command=True),
    "query": Restriction("a query handler", may_command=False),
}


class UnknownHandler(LookupError):
    """The workflow has no handler of that name, or none yet."""


class InvalidArguments(ValueError):
    """A message's arguments do not fit its handler."""


class Messages:
    def __init__(
        self, run: RunState, workflow: Definition, escape: Callable[[Exception], None]
    ) -> None:
        self._run = run
        self._workflow = workflow
        self._escape = escape
        self._handlers: dict[tuple[Kind, str], tuple[Callable[..., Any], Definition]] = {}
        self._signals: dict[str, list[list[Any]]] = {}
        self.answers: dict[str, Command] = {}
        """The answer to each update applied, by id, until history holds it."""

    def adopt(self, instance: object) -> None:
        for key, (attribute, definition) in self._workflow.methods.items():
            self._handlers[key] = getattr(instance, attribute), definition

    def _declared(self, kind: Kind, target: object) -> str:
        name = lookup(target, kind).name
        if name not in self._workflow.declared[kind]:
            _warn_undeclared(self._workflow.name, kind, name)
        return name

    def register(self, kind: Kind, target: object, handler: Callable[..., Any]) -> None:
        name = self._declared(kind, target)
        refuse_unless_plain(handler, f"{kind} {name!r}")
        is_first = (kind, name) not in self._handlers
        self._handlers[kind, name] = handler, Definition(kind, name, handler)
        if kind == "signal" and is_first:
            for args in self._signals.get(name, ()):
                self._handle_signal(name, args)

    def signals(self, target: object) -> list[list[Any]]:
        return list(self._signals.get(self._declared("signal", target), ()))

    def _prepare(self, kind: Kind, name: str, args: list[Any]) -> tuple[Any, list[Any]]:
        if (kind, name) not in self._handlers:
            known = sorted(each for of, each in self._handlers if of == kind)
            raise UnknownHandler(f"{self._workflow} has no {kind} handler {name!r}; it has {known}")
        handler, definition = self._handlers[kind, name]
        try:
            return handler, definition.bind(args)
        except _values.ValueMismatch as error:
            raise InvalidArguments(str(error)) from None

    def receive_signal(self, name: str, args: list[Any]) -> None:
        self._signals.setdefault(name, []).append(args)
        if ("signal", name) in self._handlers:
            self._handle_signal(name, args)

    def _handle_signal(self, name: str, args: list[Any]) -> None:
        try:
            handler, bound = self._prepare("signal", name, args)
        except InvalidArguments as error:
            self.drop_signal(name, error)
            return
        try:
            self._run.restricted(_RESTRICTIONS["signal"], handler, *bound)
        except Exception as error:
            self._escape(error)

    def drop_signal(self, name: str, cause: Exception) -> None:
        if not self._run.replaying:
            log.warning("Signal %r to %s is malformed and was skipped: %s", name, self._run, cause)

    def call(self, kind: Kind, name: str, blob: str | None) -> str:
        """The blob of the value that a query or update handler returns."""
        try:
            args = _values.load_arguments(blob)
        except CodecError as error:
            raise InvalidArguments(str(error)) from None
        handler, bound = self._prepare(kind, name, args)
        return _values.dump(self._run.restricted(_RESTRICTIONS[kind], handler, *bound))

    def receive_update(self, name: str, update_id: str, blob: str | None) -> None:
        try:
            result = _values.envelope(self.call("update", name, blob))
        except Exception as error:
            self.answers[update_id] = fail_update(update_id, error)
        else:
            answer = {"type": "complete_update", "update_id": update_id, "result": result}
            self.answers[update_id] = answer


def fail_update(update_id: str, error: Exception) -> Command:
    return {"type": "fail_update", "update_id": update_id, **_failures.command_fields(error)}


def too_late(update_id: str) -> Command:
    message = "the run ended before the update was applied"
    return fail_update(update_id, ApplicationError(message, type="WorkflowClosed"))


@functools.lru_cache(maxsize=1024)
def _warn_undeclared(workflow: str, kind: Kind, name: str) -> None:
    option = "queries" if kind == "query" else f"{kind}s"
    log.warning(
        "Workflow %r uses the %s %r, which servers refuse until it is declared: @workflow(%s=[%r])",
        *(workflow, kind, name, option, name),
    )
