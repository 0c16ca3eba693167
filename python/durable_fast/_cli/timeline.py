"""A run's events, folded into one entry for each step and message."""

import datetime
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from .. import _values
from .._protocol import names
from .._protocol.payloads import blob_of
from ..errors import DurableError

_Payload = Mapping[str, Any]


class Entry(msgspec.Struct, omit_defaults=True):
    kind: str
    name: str
    status: str
    started_at: datetime.datetime | None
    step: int | None = None
    seconds: float | None = None
    attempts: int | None = None
    arguments: Any = msgspec.UNSET
    result: Any = msgspec.UNSET
    error: str | None = None
    due_at: str | None = None


# By event type: the kind of entry that it belongs to, and the status that it leaves that in.
_EVENTS = {
    "WorkflowStarted": ("workflow", "started"),
    "WorkflowCompleted": ("workflow", "completed"),
    "WorkflowFailed": ("workflow", "failed"),
    "WorkflowTimedOut": ("workflow", "timed out"),
    "WorkflowCancelled": ("workflow", "cancelled"),
    "WorkflowTerminated": ("workflow", "terminated"),
    "WorkflowContinuedAsNew": ("workflow", "continued"),
    "ActivityScheduled": ("activity", "scheduled"),
    "ActivityStarted": ("activity", "running"),
    "ActivityRetryScheduled": ("activity", "retrying"),
    "ActivityCompleted": ("activity", "completed"),
    "ActivityFailed": ("activity", "failed"),
    "ActivityTimedOut": ("activity", "timed out"),
    "ActivityCancelled": ("activity", "cancelled"),
    "TimerScheduled": ("timer", "waiting"),
    "TimerFired": ("timer", "fired"),
    "TimerCancelled": ("timer", "cancelled"),
    "ConditionWaitOpened": ("condition", "waiting"),
    "ConditionWaitSatisfied": ("condition", "woken"),
    "ConditionWaitTimedOut": ("condition", "timed out"),
    "ChildWorkflowScheduled": ("child", "scheduled"),
    "ChildRunStarted": ("child", "running"),
    "ChildRunCompleted": ("child", "completed"),
    "ChildRunFailed": ("child", "failed"),
    "ChildRunCancelled": ("child", "cancelled"),
    "ChildRunTerminated": ("child", "terminated"),
    "ServiceCallStarted": ("service", "accepted"),
    "ServiceCallCompleted": ("service", "completed"),
    "ServiceCallFailed": ("service", "failed"),
    "ServiceCallCancelled": ("service", "cancelled"),
    "SideEffectRecorded": ("side effect", "recorded"),
    "VersionMarkerRecorded": ("version", "recorded"),
    "SearchAttributesUpserted": ("attributes", "recorded"),
    "SignalReceived": ("signal", "received"),
    "UpdateAccepted": ("update", "queued"),
    "UpdateCompleted": ("update", "completed"),
}
_NAME_FIELDS = {
    "workflow": ("workflow_type",),
    "activity": ("activity_type",),
    "condition": ("condition_key",),
    "child": ("child_workflow_type",),
    "service": ("endpoint_name", "service_name", "operation_name"),
    "version": ("change_id",),
    "signal": ("signal_name",),
    "update": ("update_name",),
}
_RESERVED_SIGNALS = {
    names.CANCEL_SIGNAL: "(cancellation request)",
    names.WAKE_SIGNAL: "(wake-up)",
    names.STREAM_SIGNAL: "(stream message)",
}
OPEN = ("scheduled", "running", "retrying", "waiting", "queued")


def decoded(field: Any) -> Any:
    """The value in a payload field. One that cannot be read must not hide the others."""
    try:
        return _values.load(blob_of(field))
    except DurableError as error:
        return f"<unreadable: {error}>"


def timeline(events: Iterable[Mapping[str, Any]], arguments: Any = None) -> list[Entry]:
    """`arguments` is the payload of the run's input, which history does not hold."""
    entries: dict[object, Entry] = {}
    for position, event in enumerate(events):
        payload = event.get("payload") or {}
        known = _EVENTS.get(event.get("event_type", ""))
        if known is None or payload.get("timer_kind"):  # A wait's timer is part of that wait.
            continue
        kind, status = known
        stamp = event.get("timestamp") or event.get("recorded_at")
        at = datetime.datetime.fromisoformat(stamp) if stamp else None
        step = None if kind in ("workflow", "signal", "update") else payload.get("sequence")
        key = kind, payload.get("update_id") if kind == "update" else step or f"#{position}"
        entry = entries.get(key)
        if entry is None:
            entry = entries[key] = Entry(kind, _name(kind, payload), status, at, step)
        elif entry.status not in (*OPEN, "accepted"):
            continue  # Only a step's first outcome counts.
        elif status not in OPEN:
            entry.seconds = _seconds(entry.started_at, at)
        entry.status = status
        _note_values(entry, payload)
    return _framed(list(entries.values()), arguments)


def _seconds(start: datetime.datetime | None, end: datetime.datetime | None) -> float | None:
    return max((end - start).total_seconds(), 0) if start and end else None


def _name(kind: str, payload: _Payload) -> str:
    if kind == "timer":
        return f"{payload.get('delay_seconds')} s"
    name = "/".join(str(payload.get(field) or "") for field in _NAME_FIELDS.get(kind, ()))
    return _RESERVED_SIGNALS.get(name, name)


def _note_values(entry: Entry, payload: _Payload) -> None:
    given = payload.get("arguments") or payload.get("request_payload")
    given = given or (payload.get("activity") or {}).get("arguments")
    if given and entry.arguments is msgspec.UNSET:
        entry.arguments = decoded(given)
    if payload.get("attempt_number"):
        entry.attempts = payload["attempt_number"]
    elif entry.status == "running":
        entry.attempts = (entry.attempts or 0) + 1
    entry.due_at = payload.get("retry_available_at") or payload.get("fire_at")
    result = payload.get("result") or payload.get("output") or payload.get("response_payload")
    if payload.get("message") and not result:
        failure = payload.get("exception_type"), payload["message"]
        entry.error = payload.get("reason") or ": ".join(filter(None, failure))
        if entry.kind == "update":
            entry.status = "failed"
    elif result:
        entry.result, entry.error = decoded(result), None
    elif entry.kind in ("version", "attributes"):
        entry.result = payload.get("version", payload.get("attributes"))


def _framed(entries: list[Entry], arguments: Any) -> list[Entry]:
    """Give the start its input, and the end the run's name and duration."""
    run = [entry for entry in entries if entry.kind == "workflow"]
    if run and arguments:
        run[0].arguments = decoded(arguments)
    if len(run) > 1:
        run[-1].name = run[0].name
        run[-1].seconds = _seconds(run[0].started_at, run[-1].started_at)
        for entry in entries:
            if entry.status in OPEN:
                entry.status = "left open"
    return entries
