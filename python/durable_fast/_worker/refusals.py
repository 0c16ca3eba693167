"""What a worker refuses in a task, and what it makes of a refused answer."""

from collections.abc import Mapping
from typing import Any

import msgspec

from ..errors import ApplicationError, DurableError, ServerError, Unsupported


def check_codec(task: Mapping[str, Any]) -> None:
    if (codec := task.get("payload_codec")) != "avro":
        raise Unsupported(f"unsupported_payload_codec: {codec!r}; the only codec is 'avro'")


def is_invalid_commands(refusal: DurableError) -> bool:
    return isinstance(refusal, ServerError) and refusal.reason == "invalid_commands"


def is_about_content(refusal: DurableError) -> bool:
    """Whether the lease stands, and the backend will never take this answer."""
    if isinstance(refusal, ServerError):
        return refusal.status in (400, 422) or is_invalid_commands(refusal)
    return isinstance(refusal, Unsupported)


def limit_error(refusal: DurableError, sent: Any) -> ApplicationError | None:
    """The failure to record for an answer that is over a limit of the backend."""
    if not isinstance(refusal, ServerError):
        return None
    body = refusal.details
    if refusal.status == 413:
        kind, size, limit = "request_bytes", len(msgspec.json.encode(sent)), body.get("limit")
    elif refusal.reason == "structural_limit_exceeded":
        kind = str(body.get("limit_kind"))
        size, limit = body.get("current_value", 0), body.get("configured_limit")
    else:
        return None
    return ApplicationError(
        f"the backend's limit on {kind} is {limit}, and this needs {size}",
        type="LimitExceeded",
        details={"kind": kind, "size": size, "limit": limit},
        non_retryable=True,
    )
