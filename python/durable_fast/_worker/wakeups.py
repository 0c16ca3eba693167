"""Getting a run another task where the backend would make none. This needs the control plane."""

import base64
from collections.abc import Mapping
from typing import Any

from .._protocol import names
from .._protocol.routes import Route
from .._transport.connection import Repeat
from ..errors import DurableError, WorkflowClosed
from .session import Session, log

_CHILD_ENDINGS = ("ChildRunCompleted", "ChildRunFailed", "ChildRunCancelled", "ChildRunTerminated")


def page_token(after: int) -> str:
    """The token for the events behind number `after`."""
    return base64.b64encode(b"%d" % after).decode()


def wake(session: Session, task: Mapping[str, Any]) -> None:
    where = task["workflow_id"], task["run_id"], names.WAKE_SIGNAL
    try:
        session.tasks._connection.call(Route.SIGNAL_RUN, *where, repeat=Repeat.FREELY)
    except WorkflowClosed:
        pass
    except DurableError as error:
        _warn(task, error)


def wake_if_a_child_ended(session: Session, task: Mapping[str, Any], after: int) -> None:
    """A Durable Workflow server loses the wake-up of a child that ends during a lease."""
    token: str | None = page_token(after)
    seen = set()
    try:
        while token and token not in seen:
            seen.add(token)
            page = session.tasks._connection.call(
                Route.HISTORY,
                task["workflow_id"],
                task["run_id"],
                query={"page_size": 1000, "next_page_token": token},
            )
            for event in page.get("events") or ():
                if event["sequence"] > after and event["event_type"] in _CHILD_ENDINGS:
                    wake(session, task)
                    return
            token = page.get("next_page_token")
    except DurableError as error:
        _warn(task, error)


def _warn(task: Mapping[str, Any], error: DurableError) -> None:
    log.warning(
        "Workflow %r may have missed a wake-up; the worker's client needs a control-plane token"
        " to make up for that: %s",
        *(task["workflow_id"], error),
    )
