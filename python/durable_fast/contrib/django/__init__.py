"""durable_fast as a Django app: add `"durable_fast.contrib.django"` to `INSTALLED_APPS`."""

from ._client import get_async_client, get_client, start_on_commit

__all__ = ["get_async_client", "get_client", "start_on_commit"]
