"""What the parts of a run share: the matcher, the clock, and the commands not yet recorded."""

from collections import deque
from typing import Any, NamedTuple

from .._core import Matcher
from ..errors import NonDeterministicWorkflow
from .fibers import Scheduler

Command = dict[str, Any]
Path = tuple[tuple[str, int, int], ...]

MICROS = 1_000_000


class Unsent(NamedTuple):
    """A command that takes a step, and that history did not hold when the code asked."""

    position: int
    kind: str
    command: Command
    path: Path = ()
    until: int | None = None
    """For `sleep_until`, whose delay depends on when the command is sent."""


class RunState(Scheduler):
    def __init__(self, matcher: Matcher, workflow_id: str, run_id: str) -> None:
        super().__init__()
        self.matcher = matcher
        self.workflow_id = workflow_id
        self.run_id = run_id
        self.now = matcher.started_at or 0
        """The latest time of an input fed, in microseconds since the Unix epoch."""
        self.last_input = 0
        """The event number of the last input fed."""
        self.seen_through: float = 0
        """Events up to this number are known to have been handled by an earlier task."""
        self.replaying = False
        self.settlements = 0
        """Counts settled operations, which gives races their order."""
        self.steps: dict[int, Any] = {}
        """The open steps, by position."""
        self.early: dict[int, tuple[int, Any]] = {}
        """Outcomes that came before the code asked for their step, as another SDK's can."""
        self.conditions: dict[Any, None] = {}
        self.deadlines: list[tuple[int, int, Any]] = []
        """A heap of waits. Those that have ended are dropped when they reach the top."""
        self.loose: dict[Any, None] = {}
        """Operations to warn about if the run closes now."""
        self.groups: dict[Any, None] = {}
        """The open wire groups."""
        self.compensating = 0
        self.cancellation: str | None = None
        """The reason, once cancellation has been requested."""
        self.unsent: deque[Unsent] = deque()
        self.cancelled: list[int] = []
        """Positions whose work should stop."""
        self.terminal: Command | None = None

    def __str__(self) -> str:
        return f"workflow {self.workflow_id!r} (run {self.run_id})"

    def reach(self, number: int, time: int | None, steps_ahead: bool) -> None:
        """Move on to the input that is event `number`."""
        self.last_input = number
        self.replaying = steps_ahead or number <= self.seen_through
        if time is not None and time > self.now:
            self.now = time

    def request(self, kind: str, detail: str | None, path: Path) -> tuple[int, bool]:
        try:
            return self.matcher.request(kind, detail, path)
        except NonDeterministicWorkflow as mismatch:
            self.halt(mismatch)

    def end(self, terminal: Command) -> None:
        if not self.over:
            self.over, self.terminal = True, terminal
