"""The clients, and the handles and records that they give."""

from .client import Client
from .handle import WorkflowDescription, WorkflowHandle
from .pages import Page
from .schedules import ScheduleDescription
from .services import ServiceCallHandle
from .tasks import PollResponse

__all__ = [
    "Client",
    "Page",
    "PollResponse",
    "ScheduleDescription",
    "ServiceCallHandle",
    "WorkflowDescription",
    "WorkflowHandle",
]
