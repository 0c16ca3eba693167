"""The wire commands that a run asks for next."""

from collections.abc import Iterable

from .._core import group_fields
from .calls import delay_until
from .messages import too_late
from .run import Run
from .state import Command, Unsent


def unsent(run: Run) -> list[Unsent]:
    """The steps that the code has asked for and history does not hold."""
    recorded, steps = run.matcher.recorded, run.unsent
    while steps and steps[0].position < recorded:
        steps.popleft()
    return list(steps)


def step_commands(steps: Iterable[Unsent], base: int, now: int) -> list[Command]:
    """The commands for steps that the server will number from `base`."""
    commands = []
    for number, step in enumerate(steps, base):
        command = step.command
        if step.path:
            command = {**command, **group_fields(step.path, number)}
        if step.until is not None:
            command = {**command, "delay_seconds": delay_until(step.until, now)}
        commands.append(command)
    return commands


def update_commands(run: Run) -> list[Command]:
    """An answer for each update that history holds as accepted and unanswered."""
    given = run.messages.answers
    open_ids = run.matcher.open_updates()
    if not open_ids:
        given.clear()
    return [given.get(update_id) or too_late(update_id) for update_id in open_ids]


def commands(run: Run) -> list[Command]:
    """All that the code asks for, with none of the worker's bookkeeping."""
    if run.matcher.stopped:
        return []
    asked = step_commands(unsent(run), run.matcher.next_step, run.now) + update_commands(run)
    return asked if run.terminal is None else [*asked, run.terminal]
