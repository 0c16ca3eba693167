"""Durable execution for Python, with a Rust core."""

from ._client import (
    AsyncClient,
    AsyncPage,
    AsyncServiceCallHandle,
    AsyncWorkflowHandle,
    Client,
    Page,
    PollResponse,
    ScheduleDescription,
    ServiceCallHandle,
    WorkflowDescription,
    WorkflowHandle,
)
from ._decorators import activity, query, signal, update, workflow
from ._protocol.messages import Auth, Request, Response, Transport
from ._retry import Retry
from ._service_result import ServiceOperationResult
from ._worker import ActivityContext, Worker, current_activity
from ._workflow.context import WorkflowContext
from ._workflow.operations import Operation
from ._workflow.saga import Saga
from ._workflow.streams import MessageStream, StreamMessage

__all__ = [
    "ActivityContext",
    "AsyncClient",
    "AsyncPage",
    "AsyncServiceCallHandle",
    "AsyncWorkflowHandle",
    "Auth",
    "Client",
    "MessageStream",
    "Operation",
    "Page",
    "PollResponse",
    "Request",
    "Response",
    "Retry",
    "Saga",
    "ScheduleDescription",
    "ServiceCallHandle",
    "ServiceOperationResult",
    "StreamMessage",
    "Transport",
    "Worker",
    "WorkflowContext",
    "WorkflowDescription",
    "WorkflowHandle",
    "activity",
    "current_activity",
    "query",
    "signal",
    "update",
    "workflow",
]
