"""The asyncio client: the blocking one, run on threads of its own. It holds no protocol logic."""

from .client import AsyncClient
from .facade import AsyncPage
from .groups import AsyncServiceCallHandle
from .handle import AsyncWorkflowHandle

__all__ = ["AsyncClient", "AsyncPage", "AsyncServiceCallHandle", "AsyncWorkflowHandle"]
