"""Checks on what requests carry, and the engine's limits."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from .. import _core
from .._protocol.dispatch import Json, Refusal, invalid, unsupported
from ..errors import CodecError

T = TypeVar("T")

MAX_PAYLOAD_BYTES = 16 << 20
"""Of one value as it travels, in base64."""
MAX_REQUEST_BYTES = 64 << 20
MAX_COMMANDS = 10_000
MAX_GROUP = 1_000
MAX_PENDING_UPDATES = 500
MAX_STREAMS = 1_000
MAX_MEMO_BYTES = 256 << 10
MAX_ATTRIBUTES = 100
MAX_ATTRIBUTE_BYTES = 40 << 10
MAX_PROGRESS_BYTES = 64 << 10
MAX_REDELIVERIES = 10
MAX_SECONDS = 200 * 365 * 86_400

_PRINTABLE = r"\A[^\x00-\x1f\x7f]*\Z"
Name = Annotated[str, Meta(min_length=1, max_length=255, pattern=_PRINTABLE)]
Label = Annotated[str, Meta(max_length=255, pattern=_PRINTABLE)]
WorkflowId = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9._:-]{1,128}\Z")]
Text = Annotated[str, Meta(pattern=r"\S")]
Delay = Annotated[int, Meta(ge=0, le=MAX_SECONDS)]
Timeout = Annotated[int, Meta(ge=1, le=MAX_SECONDS)]
Empty = Annotated[list[Any], Meta(max_length=0)]
"""How PHP writes an empty object."""
Object = dict[str, Any] | Empty | None

NO_ARGUMENTS = "wwHioz3/VYAiNwwA"
NULL = "wwHioz3/VYAiNwA="
_FRAME = "wwHioz3/VYAiN"
_PLAIN_COPY_BYTES = 64 << 10
_WHERE = re.compile(r"(.*?)(?: - at `\$\.?(.*)`)?", re.DOTALL)
_MISSING = re.compile("Object missing required field `(.*)`")


def parse(body: object, shape: type[T], prefix: str = "") -> T:
    """The body as a struct, or the 422 that names the bad field."""
    try:
        return msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        where = _WHERE.fullmatch(str(error))
        assert where is not None
        problem, path = where[1], (where[2] or "").replace("[", ".").replace("]", "")
        missing = _MISSING.fullmatch(problem)
        field = ".".join(filter(None, (prefix, path, missing and missing[1])))
        raise invalid(field or "body", "is required" if missing else problem) from None


def number(query: Mapping[str, str], field: str, default: float, low: float, high: float) -> float:
    """A numeric query parameter."""
    try:
        value = float(query.get(field, default))
        if low <= value <= high:
            return value
    except ValueError:
        pass
    raise invalid(field, f"must be a number from {low:g} to {high:g}")


def over_limit(kind: str, what: str, value: int, limit: int, status: int = 422) -> Refusal:
    return Refusal(
        status,
        "payload_too_large" if status == 413 else "structural_limit_exceeded",
        f"{what} is {value:,}, over the limit of {limit:,}.",
        limit_kind=kind,
        current_value=value,
        configured_limit=limit,
        limit=limit,
    )


def blob(value: object, field: str, default: str, codec: object = None) -> str:
    """The bare blob of an envelope, of a bare blob or of a plain list of arguments."""
    if isinstance(value, dict):
        if "external_storage" in value or "external_payload" in value:
            raise unsupported("The embedded engine does not support external payload storage.")
        _check_codec(value.get("codec"), field)
        value = value.get("blob")
    elif isinstance(value, list):
        value = encoded(value, field)
    if codec is not None:
        _check_codec(codec, field)
    if value is None:
        return default
    if not isinstance(value, str) or not value.startswith(_FRAME):
        raise invalid(field, "invalid_payload_framing: this is not an Avro Value frame in base64")
    if len(value) > MAX_PAYLOAD_BYTES:
        raise over_limit(
            "payload_size_bytes", f"The size of {field} in bytes", len(value), MAX_PAYLOAD_BYTES
        )
    return value


def _check_codec(codec: object, field: str) -> None:
    if codec != "avro":
        raise invalid(field, f'unsupported_payload_codec: use "avro", not {codec!r:.40}')


def encoded(value: Any, field: str) -> str:
    try:
        return _core.encode(value)
    except CodecError as error:
        raise invalid(field, str(error)) from None


def decoded(payload: str, field: str) -> Any:
    try:
        return _core.decode(payload)
    except CodecError as error:
        raise invalid(field, str(error)) from None


def envelope(payload: str | None) -> Json | None:
    return None if payload is None else {"codec": "avro", "blob": payload}


def plain_copy(payload: str | None) -> msgspec.Raw | None:
    """A value as JSON for people to read; `None` if it is large or has no JSON form."""
    if payload is None or len(payload) > _PLAIN_COPY_BYTES:
        return None
    try:
        value = _core.decode(payload)
        # Parsers limit nesting, and the copy must not make the whole response unreadable.
        text = json.dumps(value)
        return msgspec.Raw(text) if text.count("[") + text.count("{") < 100 else None
    except (CodecError, TypeError, RecursionError):
        return None
