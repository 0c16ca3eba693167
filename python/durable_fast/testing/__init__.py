"""Test workflows in milliseconds, and check saved histories against new code."""

from ._environment import WorkflowEnvironment
from ._replay import ReplayResult, replay
from ._spy import ActivitySpy

__all__ = ["ActivitySpy", "ReplayResult", "WorkflowEnvironment", "replay"]
