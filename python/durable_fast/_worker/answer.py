"""The answer to a workflow task: the run's commands, and the worker's own bookkeeping.

Every rule for living with a Durable Workflow server is here. A backend that announces
`ordered_tasks` needs none of them.
"""

import datetime
import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._protocol import names
from .._workflow import outbox
from .._workflow.run import Run
from .._workflow.state import MICROS, Command, Unsent
from .session import Session, log

_MAX_COMMANDS = 1000
_MAX_UPDATES = 500
_GROUPABLE = ("activity", "child", "timer")
_TIMER_SLACK = 2 * MICROS
_GROUP_RECHECK = 5 * MICROS

_FENCE = Unsent(-1, "timer", {"type": "start_timer", "delay_seconds": 0}, (("mixed", 1, 0),))
"""A timer that the fold skips. The server checks its base, and its firing brings another task."""


class Answer(NamedTuple):
    commands: list[Command]
    """Empty for "still waiting"."""
    fields: dict[str, Any]
    """The rest of the request's body."""
    last_event: int
    next_step: int
    closes: bool
    watches_children: bool
    """A child may end during the lease, for which the server makes no task."""
    needs_wake: bool
    """Commands are left over, and the batch has no room for a timer."""


def compose(run: Run, task: Mapping[str, Any], session: Session, by_event: bool) -> Answer:
    """`by_event` is for a server that numbers a batch from the last event, not the last step."""
    matcher, ordered = run.matcher, session.ordered
    updates, terminal = outbox.update_commands(run), run.terminal
    if not ordered:
        # The server takes an update's answer only in that update's own task.
        own = task.get("workflow_update_id")
        if any(
            it["update_id"] != own and it["update_id"] in run.messages.answers for it in updates
        ):
            terminal = None
        updates = [it for it in updates if it["update_id"] == own]
    del updates[_MAX_UPDATES:]

    wanted = outbox.unsent(run)
    steps = _first_batch(wanted, _MAX_COMMANDS - len(updates))
    room = _MAX_COMMANDS - len(updates) - len(steps)
    is_cut = len(steps) < len(wanted)
    if not ordered:
        steps = [_as_group(step) for step in steps]
    if is_cut or (steps and not ordered and not any(step.path for step in steps)):
        steps += [_FENCE] if room else []
    has_fence = bool(steps) and steps[-1] is _FENCE
    room -= has_fence

    base = matcher.last_event + 1 if by_event else matcher.next_step
    needs_time = run.deadlines or not ordered or any(step.until is not None for step in steps)
    server_now = _server_time(task) if needs_time else None
    commands = outbox.step_commands(steps, base, server_now or run.now)
    fields = _stream_fields(run) if session.streams and run.streams else {}

    extras: list[Command] = []
    if ordered and run.cancelled:
        extras += _cancellations(run, steps, base)
    if terminal is None or is_cut:
        must_send = bool(fields) or not (commands or updates or _is_for_a_message(task))
        extras += _wait(run, task, ordered, must_send, server_now)
    else:
        extras.append(_ending(run, terminal, ordered))
    if len(extras) > room:
        is_cut, extras = True, []  # The next task works them out again.
    elif ordered:
        sent = matcher.recorded + len(steps) - has_fence
        run.cancelled = [position for position in run.cancelled if position >= sent]

    closes = terminal is not None and not is_cut
    commands += extras[: len(extras) - closes] + updates + extras[len(extras) - closes :]
    if ordered and run.conditions and not closes:
        labels = [condition._label() for condition in list(run.conditions)[:5]]
        fields["waiting_for"] = ", ".join(labels)
    return Answer(
        commands,
        fields,
        matcher.last_event,
        matcher.next_step,
        closes,
        watches_children=not ordered and not closes and matcher.open_children > 0,
        needs_wake=is_cut and not has_fence,
    )


def _first_batch(steps: list[Unsent], room: int) -> list[Unsent]:
    """As many steps as fit, with no group cut in two."""
    if len(steps) <= room:
        return steps
    end = room - 1  # One place is kept for the timer that brings the next task.
    if steps[end].path:
        _, size, index = steps[end].path[0]
        end -= index
        if end == 0 and size <= room:
            end = size
    return steps[:end]


def _as_group(step: Unsent) -> Unsent:
    """A lone step as a group of one, whose base the server checks, so that it is taken once."""
    if step.path or step.kind not in _GROUPABLE:
        return step
    return step._replace(path=((step.kind, 1, 0),))


def _is_for_a_message(task: Mapping[str, Any]) -> bool:
    return bool(task.get("workflow_signal_id") or task.get("workflow_update_id"))


def _server_time(task: Mapping[str, Any]) -> int | None:
    text = task.get("server_time")
    return round(datetime.datetime.fromisoformat(text).timestamp() * MICROS) if text else None


def _cancellations(run: Run, steps: list[Unsent], base: int) -> list[Command]:
    numbers = {step.position: (number, True) for number, step in enumerate(steps, base)}
    found = (numbers.get(position) or run.matcher.step(position) for position in run.cancelled)
    open_steps = [step[0] for step in found if step and step[1]]
    # Stopping work is a courtesy, so what would crowd a batch is left running.
    return [{"type": "cancel_step", "sequence": it} for it in open_steps[: _MAX_COMMANDS - 2]]


def _wait(
    run: Run, task: Mapping[str, Any], ordered: bool, must_send: bool, server_now: int | None
) -> list[Command]:
    """The condition wait to open, if the run would otherwise miss a deadline or a signal."""
    matcher = run.matcher
    deadline = None if run.over else run.next_deadline()
    if ordered and deadline is None:
        return []
    # A timer that a fast clock here makes too short fires early, and the wait is opened again.
    now = server_now or max(run.now, round(time.time() * MICROS))
    is_open = matcher.has_open_wait
    needed = False
    if not ordered:
        is_open = is_open and not task.get("workflow_signal_id")  # This answer closes it.
        # A signal that lands during a task answered "still waiting" gets no task, and a run
        # with no signal contract is woken only while a wait is open.
        needed = must_send or not (matcher.declares_signals or is_open)
        if any(group.outlived_a_failure() for group in run.groups):
            # The server wakes a group only on a failure or when every leaf has succeeded.
            deadline = min(deadline or now + _GROUP_RECHECK, now + _GROUP_RECHECK)
    if deadline is None:
        return [{"type": "open_condition_wait"}] if needed else []
    fires_at = matcher.wait_fires_at if is_open else None
    if not needed and fires_at is not None and fires_at <= deadline + _TIMER_SLACK:
        return []
    timeout = min(max(1, math.ceil((deadline - now) / MICROS)), 2**31 - 1)
    return [{"type": "open_condition_wait", "timeout_seconds": timeout}]


def _ending(run: Run, terminal: Command, ordered: bool) -> Command:
    if terminal["type"] != "continue_as_new":
        return terminal
    if not ordered:
        carried = (names.STREAM_SIGNAL, names.WAKE_SIGNAL)
        if lost := sum(name not in carried for name in run.matcher.unfed_signals()):
            log.warning(
                "%d signal(s) to %s are lost, because this server drops them at continue-as-new."
                " A message stream carries input over",
                *(lost, run),
            )
    return {**terminal, "last_input_sequence": run.last_input}


def _stream_fields(run: Run) -> dict[str, Any]:
    streams = run.streams.items()
    fields = {
        "message_stream_cursors": [
            {"stream_name": name, "through_position": it.cursor}
            for name, it in streams
            if it.cursor
        ],
        "message_stream_waits": [
            {"stream_name": name, "after_position": it.cursor}
            for name, it in streams
            if it.waiters and not run.over
        ],
    }
    return {name: entries for name, entries in fields.items() if entries}
