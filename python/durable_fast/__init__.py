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
from ._protocol.messages import Auth, Request, Response, Transport
from ._service_result import ServiceOperationResult

__all__ = [
    "AsyncClient",
    "AsyncPage",
    "AsyncServiceCallHandle",
    "AsyncWorkflowHandle",
    "Auth",
    "Client",
    "Page",
    "PollResponse",
    "Request",
    "Response",
    "ScheduleDescription",
    "ServiceCallHandle",
    "ServiceOperationResult",
    "Transport",
    "WorkflowDescription",
    "WorkflowHandle",
]
