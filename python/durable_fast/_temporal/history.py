"""Temporal's history, folded into the wire's.

The fold reads nothing but the events before, so a run's translation only ever grows at its end
and every process gives an event the same number.
"""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from temporalio.api.enums.v1 import EventType, ParentClosePolicy, TimeoutType
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent, WorkflowExecutionStartedEventAttributes
from temporalio.api.update.v1 import Request as UpdateRequest

from .._core import encode
from .._protocol import names
from .._protocol.dispatch import Json, unsupported
from . import notes
from .closing import CLOSING_EVENTS, closing_event
from .payloads import (
    TIMEOUT_KINDS,
    arguments_blob,
    envelope,
    failure_fields,
    micros,
    moment,
    pack_failure,
    result_blob,
    value_of,
    values_of,
)
from .streams import Streams

MAX_REDELIVERIES = 10

CLOSE_POLICIES = {
    "abandon": ParentClosePolicy.PARENT_CLOSE_POLICY_ABANDON,
    "request_cancel": ParentClosePolicy.PARENT_CLOSE_POLICY_REQUEST_CANCEL,
    "terminate": ParentClosePolicy.PARENT_CLOSE_POLICY_TERMINATE,
}
_CLOSE_POLICY_NAMES = {policy: name for name, policy in CLOSE_POLICIES.items()}

CANCELLED_EVENTS = {
    "activity": "ActivityCancelled",
    "timer": "TimerCancelled",
    "child": "ChildRunCancelled",
    "service": "ServiceCallCancelled",
}
_CANCELLED = failure_fields(pack_failure("the step was cancelled", "WorkflowCancelled"))


class Step(msgspec.Struct):
    """A step that is still open on Temporal."""

    kind: str
    fields: Json
    """What all of its events repeat."""
    event_id: int
    scheduled_at: int
    scheduled: Any = None
    """Of an activity, Temporal's attributes, from which it can be scheduled again."""
    attempt: int = 0
    """The attempt that started last; 1 once a child or a service call has started."""
    fire_at: int = 0
    waits_for_admission: bool = False
    settled: bool = False
    """The workflow has had its outcome, and hears no more of it."""
    cancelled: bool = False
    lost: bool = False
    """An activity whose worker vanished, and which waits to be scheduled again."""


class History:
    """The state of the fold over one run."""

    def __init__(self, workflow_id: str, run_id: str) -> None:
        self.workflow_id = workflow_id
        self.run_id = run_id
        self.last_event_id = 0
        self.count = 0
        """The number of the last translated event."""
        self.answered = 0
        """The number of the last event that a completed task has seen."""
        self.last_step = 0
        self.last_signal = 0
        self.open: dict[int, Step] = {}
        """By step number."""
        self.cancels_under_way = 0
        self.admitted: dict[str, tuple[int, UpdateRequest]] = {}
        """Updates that a reset has put into history, which no task brings as a message."""
        self.arguments = ""
        self.streams = Streams({})
        self.started = WorkflowExecutionStartedEventAttributes()
        """With the memo and search attributes as they stand now."""
        self.crowded = False
        """Temporal suggests continue-as-new."""
        # Events that were buffered during a task keep their earlier time, so the clock is the
        # latest time seen. It never runs backwards, and needs no event that is yet to come.
        self._clock = 0
        self._by_event: dict[int, Step] = {}
        self._update_names: dict[str, str] = {}
        self._out: list[Json] = []

    def feed(self, events: Iterable[HistoryEvent]) -> list[Json]:
        """Translate the events that follow those fed so far."""
        for event in events:
            self.last_event_id = event.event_id
            reader = _READERS.get(event.event_type)
            if reader is not None:
                field, read, moves_clock = reader
                if moves_clock:
                    self._clock = max(self._clock, micros(event.event_time))
                read(self, getattr(event, field))
            elif event.event_type in CLOSING_EVENTS:
                self._clock = max(self._clock, micros(event.event_time))
                self._emit(*closing_event(event))
        out, self._out = self._out, []
        return out

    def foresee(self, updates: Iterable[UpdateRequest]) -> list[Json]:
        """The events that these updates will be, once the current task has accepted them first."""
        return [
            self._event(number, "UpdateAccepted", _accepted(update))
            for number, update in enumerate(updates, self.count + 1)
        ]

    def _event(self, number: int, kind: str, payload: Json) -> Json:
        return {
            "sequence": number,
            "event_type": kind,
            "recorded_at": moment(self._clock),
            "payload": payload,
        }

    def _emit(self, kind: str, payload: Json) -> None:
        self.count += 1
        self._out.append(self._event(self.count, kind, payload))

    def _next_step(self) -> int:
        self.last_step += 1
        return self.last_step

    def _open(self, kind: str, id: str, fields: Json) -> Step:
        number = self._next_step()
        fields = {"sequence": number, **fields, **notes.group_fields(id, number)}
        step = Step(kind, fields, self.last_event_id, self._clock)
        self.open[number] = self._by_event[step.event_id] = step
        return step

    def _close(self, event_id: int, kind: str, fields: Json) -> None:
        step = self._by_event.pop(event_id)
        self.open.pop(step.fields["sequence"], None)
        if not step.settled:
            self._emit(kind, step.fields | fields)

    # The run

    def _workflow_execution_started(self, event: Any) -> None:
        self.started.CopyFrom(event)  # A reference would keep the whole first page in memory.
        self.arguments = arguments_blob(event.input)
        note = notes.read(event.header, notes.RunNote)
        self.streams = Streams(note.streams)
        payload = {
            "workflow_type": event.workflow_type.name,
            "workflow_instance_id": self.workflow_id,
            "workflow_run_id": self.run_id,
            "arguments": self.arguments,
            "continued_from_run_id": event.continued_execution_run_id or None,
        }
        if event.HasField("parent_workflow_execution"):
            payload["parent_workflow_instance_id"] = event.parent_workflow_execution.workflow_id
            payload["parent_workflow_run_id"] = event.parent_workflow_execution.run_id
        self._emit("WorkflowStarted", payload)
        for arguments in self.streams.checkpoints():
            self._signal(names.STREAM_SIGNAL, arguments)
        for name, arguments in note.signals:
            self._signal(name, arguments)

    def _workflow_task_started(self, event: Any) -> None:
        self.crowded = event.suggest_continue_as_new

    def _workflow_task_completed(self, event: Any) -> None:
        self.answered = self.count
        stamp = event.sdk_metadata
        formats = stamp.lang_used_flags
        if formats and stamp.sdk_name == notes.SDK_NAME and max(formats) > notes.FORMAT:
            raise unsupported(f"{self.workflow_id} was run by a later durable_fast: upgrade")

    def _workflow_properties_modified(self, event: Any) -> None:
        self.started.memo.MergeFrom(event.upserted_memo)

    def _upsert_workflow_search_attributes(self, event: Any) -> None:
        self.started.search_attributes.MergeFrom(event.search_attributes)
        attributes = values_of(event.search_attributes.indexed_fields)
        self._emit(
            "SearchAttributesUpserted", {"sequence": self._next_step(), "attributes": attributes}
        )

    def _marker_recorded(self, event: Any) -> None:
        name = event.marker_name
        if not name.startswith(notes.KEY):
            return
        payloads = event.details["data"].payloads
        if name == notes.SIDE_EFFECT:
            result = result_blob(payloads)
            self._emit("SideEffectRecorded", {"sequence": self._next_step(), "result": result})
        elif name == notes.VERSION:
            marker = value_of(payloads[0])
            self._emit("VersionMarkerRecorded", {"sequence": self._next_step(), **marker})
        elif name == notes.SETTLED_STEP:
            marker = value_of(payloads[0])
            number = self._next_step()
            fields = {"sequence": number, **notes.group_fields(marker["id"], number)}
            for kind in marker["events"]:
                self._emit(kind, fields | marker["fields"])
        elif name == notes.CANCELLED_STEP:
            step = self.open.get(value_of(payloads[0]))
            if step is None:
                return
            if not step.settled:
                self._emit(CANCELLED_EVENTS[step.kind], step.fields | _CANCELLED)
            step.settled = step.cancelled = True
            if step.lost:
                del self.open[step.fields["sequence"]]

    # Messages

    def _signal(self, name: str, arguments: str) -> None:
        self._emit(
            "SignalReceived",
            {"signal_name": name, "arguments": envelope(arguments), "payload_codec": "avro"},
        )
        self.last_signal = self.count

    def _workflow_execution_signaled(self, event: Any) -> None:
        arguments: str | None = arguments_blob(event.input)
        if arguments and event.signal_name == names.STREAM_SIGNAL:
            arguments = self.streams.admit(arguments)
        if arguments is not None:
            self._signal(event.signal_name, arguments)

    def _workflow_execution_cancel_requested(self, event: Any) -> None:
        self._signal(names.CANCEL_SIGNAL, encode([event.cause or None]))

    def _workflow_execution_update_admitted(self, event: Any) -> None:
        self.admitted[event.request.meta.update_id] = self.last_event_id, event.request

    def _workflow_execution_update_accepted(self, event: Any) -> None:
        _, request = self.admitted.pop(event.protocol_instance_id, (0, event.accepted_request))
        payload = _accepted(request)
        self._update_names[payload["update_id"]] = payload["update_name"]
        self._emit("UpdateAccepted", payload)

    def _workflow_execution_update_completed(self, event: Any) -> None:
        update_id = event.meta.update_id
        payload = {"update_id": update_id, "update_name": self._update_names.pop(update_id, None)}
        if event.outcome.HasField("failure"):
            payload |= failure_fields(event.outcome.failure)
        else:
            payload["result"] = result_blob(event.outcome.success.payloads)
        self._emit("UpdateCompleted", payload)

    # Activities

    def _activity_task_scheduled(self, event: Any) -> None:
        number = event.activity_id.partition("/")[0]
        step = self.open.get(int(number)) if number.isdecimal() else None
        if step is not None and step.lost:
            step.lost, step.attempt, step.event_id = False, 0, self.last_event_id
            step.scheduled_at = self._clock
            self._by_event[step.event_id] = step
        else:
            step = self._open(
                "activity", event.activity_id, {"activity_type": event.activity_type.name}
            )
            self._emit("ActivityScheduled", step.fields)
        step.scheduled = event

    def _activity_task_started(self, event: Any) -> None:
        self._by_event[event.scheduled_event_id].attempt = event.attempt

    def _activity_task_completed(self, event: Any) -> None:
        outcome = {"result": result_blob(event.result.payloads), "payload_codec": "avro"}
        self._close(event.scheduled_event_id, "ActivityCompleted", outcome)

    def _activity_task_failed(self, event: Any) -> None:
        failure = event.failure
        if failure.application_failure_info.type == notes.HANDED_BACK:
            self._lose(event.scheduled_event_id, failure.message)
        else:
            self._close(event.scheduled_event_id, "ActivityFailed", failure_fields(failure))

    def _activity_task_timed_out(self, event: Any) -> None:
        timeout = event.failure.timeout_failure_info.timeout_type
        scheduled = self._by_event[event.scheduled_event_id].scheduled
        if (
            timeout == TimeoutType.TIMEOUT_TYPE_HEARTBEAT
            and notes.read(scheduled.header, notes.ActivityNote).leased
        ):
            self._lose(event.scheduled_event_id, "its worker stopped answering")
        else:
            fields = failure_fields(event.failure) | {"timeout_kind": TIMEOUT_KINDS.get(timeout)}
            self._close(event.scheduled_event_id, "ActivityTimedOut", fields)

    def _activity_task_canceled(self, event: Any) -> None:
        self._close(event.scheduled_event_id, "ActivityCancelled", _CANCELLED)

    def _lose(self, event_id: int, cause: str) -> None:
        step = self._by_event[event_id]
        redeliveries = notes.read(step.scheduled.header, notes.ActivityNote).redeliveries
        if step.settled or redeliveries >= MAX_REDELIVERIES:
            message = f"the activity was delivered {redeliveries + 1} times, and {cause}"
            failure = pack_failure(message, "ActivityNotDelivered", non_retryable=True)
            self._close(event_id, "ActivityFailed", failure_fields(failure))
        else:
            step.lost = True
            del self._by_event[event_id]

    # Timers

    def _timer_started(self, event: Any) -> None:
        head = event.timer_id.partition("/")[0]
        # Temporal shortens a very long timer, so the delay that replay compares is in the id.
        kind, _, delay = head.rpartition(":")
        seconds = int(delay) if kind and delay.isdecimal() else event.start_to_fire_timeout.seconds
        fire_at = self._clock + event.start_to_fire_timeout.seconds * 1_000_000
        fields = {"timer_id": event.timer_id, "delay_seconds": seconds, "fire_at": moment(fire_at)}
        if kind.endswith(notes.WAIT_TIMER):
            wait = {"condition_wait_id": event.timer_id, "timeout_seconds": seconds}
            self._emit("ConditionWaitOpened", {"sequence": self.last_step + 1, **wait})
            fields |= {"timer_kind": "condition_timeout", "condition_wait_id": event.timer_id}
        step = self._open("timer", event.timer_id, fields)
        step.fire_at = fire_at
        self._emit("TimerScheduled", step.fields)

    def _timer_fired(self, event: Any) -> None:
        self._clock = max(self._clock, self._by_event[event.started_event_id].fire_at)
        self._close(event.started_event_id, "TimerFired", {"fired_at": moment(self._clock)})

    def _timer_canceled(self, event: Any) -> None:
        self._close(event.started_event_id, "TimerCancelled", {})

    # Children

    def _start_child_workflow_execution_initiated(self, event: Any) -> None:
        id = event.header.fields.get(notes.STEP)
        fields = {
            "child_workflow_type": event.workflow_type.name,
            "child_workflow_instance_id": event.workflow_id,
            "parent_close_policy": _CLOSE_POLICY_NAMES.get(event.parent_close_policy, "terminate"),
        }
        step = self._open("child", "" if id is None else value_of(id), fields)
        self._emit("ChildWorkflowScheduled", step.fields)

    def _start_child_workflow_execution_failed(self, event: Any) -> None:
        message = f"the workflow id {event.workflow_id} is taken"
        self._child_failed(event, "ChildRunFailed", pack_failure(message, "WorkflowAlreadyStarted"))

    def _child_workflow_execution_started(self, event: Any) -> None:
        step = self._by_event[event.initiated_event_id]
        step.attempt = 1
        step.fields = step.fields | {"child_workflow_run_id": event.workflow_execution.run_id}
        if not step.settled:
            self._emit("ChildRunStarted", step.fields)

    def _child_workflow_execution_completed(self, event: Any) -> None:
        result = result_blob(event.result.payloads)
        outcome = {"result": result, "output": result, "payload_codec": "avro"}
        self._close(event.initiated_event_id, "ChildRunCompleted", outcome)

    def _child_workflow_execution_failed(self, event: Any) -> None:
        self._child_failed(event, "ChildRunFailed", event.failure)

    def _child_workflow_execution_timed_out(self, event: Any) -> None:
        failure = pack_failure("the child workflow timed out", "WorkflowTimedOut")
        self._child_failed(event, "ChildRunFailed", failure)

    def _child_workflow_execution_canceled(self, event: Any) -> None:
        failure = pack_failure("the child workflow was cancelled", "WorkflowCancelled")
        self._child_failed(event, "ChildRunCancelled", failure)

    def _child_workflow_execution_terminated(self, event: Any) -> None:
        failure = pack_failure("the child workflow was terminated", "WorkflowTerminated")
        self._child_failed(event, "ChildRunTerminated", failure)

    def _child_failed(self, event: Any, kind: str, failure: Failure) -> None:
        self._close(event.initiated_event_id, kind, failure_fields(failure))

    def _request_cancel_external_workflow_execution_initiated(self, event: Any) -> None:
        self.cancels_under_way += 1
        if event.control.isdecimal():
            self.open.pop(int(event.control), None)

    def _external_workflow_execution_cancel_requested(self, event: Any) -> None:
        self.cancels_under_way -= 1

    _request_cancel_external_workflow_execution_failed = (
        _external_workflow_execution_cancel_requested
    )

    # Service calls

    def _nexus_operation_scheduled(self, event: Any) -> None:
        note = notes.call_note(event.nexus_header)
        fields = {
            "service_call_id": note.call_id or event.request_id,
            "endpoint_name": note.endpoint_name or event.endpoint,
            "service_name": event.service,
            "operation_name": event.operation,
            "payload_codec": "avro",
        }
        step = self._open("service", "", fields)
        step.waits_for_admission = note.waits_for_admission
        # Without `wait_for` this leaves the step open: Nexus has not admitted the call yet.
        self._emit("ServiceCallStarted", step.fields | {"status": "pending"})

    def _nexus_operation_started(self, event: Any) -> None:
        step = self._by_event[event.scheduled_event_id]
        step.attempt = 1
        if step.waits_for_admission and not step.settled:
            step.settled = True
            admission = _outcome("started", "accepted") | {"wait_for": "accepted"}
            self._emit("ServiceCallStarted", step.fields | admission)

    def _nexus_operation_completed(self, event: Any) -> None:
        response = {"response_payload": result_blob([event.result])}
        outcome = _outcome("completed", "completed") | response
        self._close(event.scheduled_event_id, "ServiceCallCompleted", outcome)

    def _nexus_operation_failed(self, event: Any) -> None:
        failure = failure_fields(event.failure)
        outcome = _outcome("failed", "handler_failed") | failure
        self._close(event.scheduled_event_id, "ServiceCallFailed", outcome)

    def _nexus_operation_timed_out(self, event: Any) -> None:
        outcome = _outcome("failed", "timed_out") | failure_fields(event.failure)
        self._close(event.scheduled_event_id, "ServiceCallFailed", outcome)

    def _nexus_operation_canceled(self, event: Any) -> None:
        outcome = _outcome("cancelled", "cancelled") | failure_fields(event.failure)
        self._close(event.scheduled_event_id, "ServiceCallCancelled", outcome)


def _outcome(status: str, outcome: str) -> Json:
    return {"status": status, "outcome": outcome}


def _accepted(request: UpdateRequest) -> Json:
    return {
        "update_id": request.meta.update_id,
        "update_name": request.input.name,
        "arguments": arguments_blob(request.input.args),
    }


def _readers() -> dict[int, tuple[str, Callable[[History, Any], None], bool]]:
    """Each method of `History` that is named for one of Temporal's event types reads it."""
    # An update is shown to the code before these are written, so their time must not count.
    timeless = ("workflow_task_completed", "workflow_execution_update_accepted")
    readers = {}
    for constant, number in EventType.items():
        name = constant.removeprefix("EVENT_TYPE_").lower()
        if read := getattr(History, f"_{name}", None):
            readers[int(number)] = (f"{name}_event_attributes", read, name not in timeless)
    return readers


_READERS = _readers()
