"""The worker: it polls a backend, and runs workflows and activities."""

from .activity_context import ActivityContext, current_activity
from .worker import Worker

__all__ = ["ActivityContext", "Worker", "current_activity"]
