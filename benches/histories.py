"""Poll responses with events as large as a Durable Workflow server writes them.

Such a server repeats a snapshot of the activity, the task and the client's command in its events,
so a finished activity weighs about 3.5 KB and a signal about 2.8 KB.
"""

import datetime
import json

from durable_fast import codec

_START = datetime.datetime(2026, 1, 5, 9, tzinfo=datetime.UTC)


def _id(kind, number):
    return f"01{kind}{number:020d}".ljust(26, "0")[:26]


class History:
    def __init__(self, args):
        self.events = []
        self.arguments = codec.encode(args)
        run = {"workflow_instance_id": "order-1001", "workflow_run_id": _id("run0", 1)}
        start = {**run, "workflow_class": "main", "workflow_type": "main"}
        start["command"] = self._command("start", self.arguments)
        unset = dict.fromkeys(("business_key", "visibility_labels", "memo", "search_attributes"))
        self._add("StartAccepted", {**start, **unset, "outcome": "started_new"})
        self._add("WorkflowStarted", {**start, "declared_signals": ["item"]})

    def _now(self):
        moment = _START + datetime.timedelta(microseconds=1317 * len(self.events))
        return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")

    def _add(self, event_type, payload):
        number = len(self.events) + 1
        self.events.append(
            {
                "id": _id("evnt", number),
                "sequence": number,
                "event_type": event_type,
                "namespace": "default",
                "payload": payload,
                "workflow_task_id": payload.get("task", {}).get("id"),
                "workflow_command_id": payload.get("command", {}).get("id"),
                "recorded_at": self._now(),
            }
        )

    def _command(self, kind, blob):
        return {
            "id": _id("cmnd", len(self.events)),
            "sequence": len(self.events) + 1,
            "type": kind,
            "target_scope": "instance",
            "resolved_run_id": _id("run0", 1),
            "payload_codec": "avro",
            "payload": blob,
            "source": "control_plane",
            "caller_label": "Standalone Server",
            "auth_status": "authorized",
            "auth_method": "token",
            "request_method": "POST",
            "request_path": f"/api/workflows/order-1001/{kind}/item",
            "request_fingerprint": f"sha256:{len(self.events):064x}",
            "status": "accepted",
            "outcome": "accepted",
            "accepted_at": self._now(),
            "applied_at": self._now(),
        }

    def _task(self, kind):
        times = ["available_at", "leased_at", "lease_expires_at"]
        times += ["last_dispatch_attempt_at", "last_dispatched_at"] * (kind == "workflow")
        return {
            "id": _id("task", len(self.events)),
            "type": kind,
            "status": "leased",
            "lease_owner": "worker-1",
            "attempt_count": 1,
            "repair_count": 0,
            "connection": "sqlite",
            "queue": "order-processing",
            **dict.fromkeys(times, self._now()),
        }

    def activity(self, event_type, step, value, group_size=None):
        """One event of the activity `echo(value)` at `step`. A group begins at step 1."""
        snapshot = {
            **dict.fromkeys(("id", "idempotency_key"), _id("actv", step)),
            **dict.fromkeys(("type", "class"), "echo"),
            "sequence": step,
            "local_activity": False,
            "status": "running",
            "payload_codec": "avro",
            "attempt_count": 1,
            "queue": "order-processing",
            "created_at": self._now(),
            "arguments": codec.encode([value]),
        }
        payload = {
            "activity_execution_id": _id("actv", step),
            **dict.fromkeys(("activity_class", "activity_type"), "echo"),
            "sequence": step,
            "activity": snapshot,
            "task": self._task("workflow" if event_type == "ActivityScheduled" else "activity"),
        }
        if event_type != "ActivityScheduled":
            payload |= {"activity_attempt_id": _id("atmp", step), "attempt_number": 1}
            snapshot |= {"attempt_id": _id("atmp", step), "started_at": self._now()}
        if event_type == "ActivityCompleted":
            payload |= {"result": codec.encode(value), "payload_codec": "avro"}
            snapshot |= {"result": codec.encode(value), "closed_at": self._now()}
        if group_size is not None:
            place = {
                "parallel_group_id": f"parallel-activities:1:{group_size}",
                "parallel_group_kind": "activity",
                "parallel_group_base_sequence": 1,
                "parallel_group_size": group_size,
                "parallel_group_index": step - 1,
            }
            payload |= {**place, "parallel_group_path": [place]}
        self._add(event_type, payload)

    def signal(self, value):
        command = self._command("signal", codec.encode({"name": "item", "arguments": [value]}))
        signal = {
            "workflow_command_id": command["id"],
            "signal_id": _id("sgnl", value),
            "signal_name": "item",
            "signal_wait_id": f"signal-command:{command['id']}",
        }
        received = {"arguments": codec.envelope([value]), "payload_codec": "avro"}
        received |= {"workflow_instance_id": "order-1001", "workflow_run_id": _id("run0", 1)}
        self._add("SignalReceived", {**signal, **received, "command": command})
        applied = {"value": codec.encode(value), "task": self._task("workflow")}
        applied["command"] = command
        self._add("SignalApplied", {**signal, **applied})

    def response(self, after=0):
        """The bytes of a poll response with the events behind `after`."""
        task = {
            "task_id": _id("task", len(self.events)),
            "workflow_task_attempt": 1,
            "lease_owner": "worker-1",
            "workflow_id": "order-1001",
            "run_id": _id("run0", 1),
            "workflow_type": "main",
            "payload_codec": "avro",
            "arguments": {"codec": "avro", "blob": self.arguments},
            "history_events": self.events[after:],
            "history_after": after,
        }
        return json.dumps({"task": task, "poll_status": "leased"}, separators=(",", ":")).encode()


ACTIVITY_EVENTS = ("ActivityScheduled", "ActivityStarted", "ActivityCompleted")


def in_sequence(count):
    history = History([count])
    for step in range(1, count + 1):
        for event_type in ACTIVITY_EVENTS:
            history.activity(event_type, step, step)
    return history.response()


def in_a_group(count):
    history = History([count])
    for event_type in ACTIVITY_EVENTS:
        for step in range(1, count + 1):
            history.activity(event_type, step, step, count)
    return history.response()


def of_signals(count):
    history = History([count])
    for number in range(1, count + 1):
        history.signal(number)
    return history.response()
