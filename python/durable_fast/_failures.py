"""Exceptions to and from their wire form."""

import contextlib
import traceback
from collections.abc import Mapping
from typing import Any, TypedDict

from . import _values
from ._protocol.payloads import blob_of
from .errors import ApplicationError, DurableError, _Failure

_MAX_TEXT = 16_000
_MAX_DETAILS = 64_000


class Facts(TypedDict):
    message: str
    type: str | None
    details: Any


def printable(text: str) -> str:
    """Text that any JSON writer takes, and that cannot push a report past a size limit."""
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 2]} [cut] {text[-_MAX_TEXT // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def describe(error: BaseException) -> dict[str, Any]:
    """The `failure` object for an exception. `details`, if there are any, is a bare blob."""
    cls = type(error)
    try:
        message = str(error)
    except Exception:
        message = ""
    failure: dict[str, Any] = {
        "message": printable(message) if message.strip() else cls.__name__,
        "type": error.type if isinstance(error, _Failure) else cls.__name__,
        "class": cls.__name__,
        "non_retryable": isinstance(error, ApplicationError) and error.non_retryable,
    }
    if isinstance(error, _Failure) and error.details is not None:
        failure["details"] = _details_blob(error.details)
    return failure


def _details_blob(details: Any) -> str:
    # A failure must get through even if its details cannot.
    try:
        blob = _values.dump(details)
    except Exception as error:
        return _values.dump(printable(f"the details were dropped: {error}"))
    if len(blob) > _MAX_DETAILS:
        return _values.dump(f"the details were dropped: {len(blob)} bytes, limit {_MAX_DETAILS}")
    return blob


def stack_trace(error: BaseException) -> str:
    return printable("".join(traceback.format_exception(error)))


def command_fields(error: BaseException) -> dict[str, Any]:
    """The fields of `fail_workflow` and `fail_update` for an exception."""
    failure = describe(error)
    if "details" in failure:
        failure["details_payload_codec"] = "avro"
    return {
        "message": failure["message"],
        "exception_type": failure["type"],
        "exception_class": failure["class"],
        "non_retryable": failure["non_retryable"],
        "exception": failure,
    }


def read(payload: Mapping[str, Any], fallback: str) -> Facts:
    """What the payload of a failure event says; `fallback` serves if it has no message."""
    exception = payload.get("exception")
    if not isinstance(exception, dict):
        exception = {}
    details = exception.get("details")
    with contextlib.suppress(DurableError):  # Details in another form are given as they are.
        details = _values.load(blob_of(details))
    return {
        "message": str(exception.get("message") or payload.get("message") or fallback),
        "type": payload.get("exception_type")
        or exception.get("type")
        or payload.get("exception_class"),
        "details": details,
    }
