"""Typed values: between annotated Python objects and the plain values that the codec takes."""

import dataclasses
import datetime
import enum
import math
import sys
from typing import Any

import msgspec

from . import _core

Duration = float | datetime.timedelta
"""Seconds, or a `timedelta`."""


class ValueMismatch(TypeError):
    """A stored value does not fit the annotation that the code has for it."""


def dump(value: object) -> str:
    """The blob for a value, which may hold dataclasses, enums, dates and the like."""
    return _core.encode_with(value, _lower)


def envelope(blob: str) -> dict[str, str]:
    return {"codec": "avro", "blob": blob}


def load(blob: str | None, annotation: Any = Any, what: str = "the value") -> Any:
    """The value of a blob as `annotation`. A missing blob is `None`."""
    value = None if blob is None else _core.decode(blob)
    return value if type(value) is annotation else convert(value, annotation, what)


def load_arguments(blob: str | None) -> list[Any]:
    """An argument list. Other SDKs may send a lone argument without the list."""
    if blob is None:
        return []
    value = _core.decode(blob)
    return value if isinstance(value, list) else [value]


def convert(value: Any, annotation: Any, what: str) -> Any:
    """A plain value as `annotation`; `what` names it if it does not fit."""
    if annotation is Any or type(value) is annotation:
        return value
    try:
        return msgspec.convert(value, annotation, builtin_types=(bytes,), dec_hook=_lift)
    except msgspec.ValidationError as error:
        raise ValueMismatch(f"{what} does not fit its annotation: {error}") from None


def check_annotation(annotation: Any, what: str) -> None:
    """Refuse an annotation that values cannot be read back as, such as an ambiguous union."""
    try:
        msgspec.json.Decoder(annotation)
    except TypeError as error:
        raise TypeError(f"{what} cannot be read from a payload: {error}") from None


def seconds(duration: Duration, what: str) -> float:
    if isinstance(duration, datetime.timedelta):
        return duration.total_seconds()
    if isinstance(duration, bool) or not isinstance(duration, int | float):
        raise TypeError(f"{what} must be seconds or a timedelta, not {type(duration).__name__}")
    if not math.isfinite(duration):
        raise ValueError(f"{what} must be finite, not {duration}")
    return duration


_MAX_SECONDS = 2**31 - 1


def whole_seconds(duration: Duration, what: str, *, allow_zero: bool = False) -> int:
    """A duration as the wire has it: whole seconds, rounded up."""
    value = seconds(duration, what)
    if value < 0 or (value == 0 and not allow_zero):
        raise ValueError(f"{what} must be {'at least' if allow_zero else 'above'} 0, not {value}")
    if value > _MAX_SECONDS:
        raise ValueError(f"{what} must be at most {_MAX_SECONDS} seconds, not {value}")
    return math.ceil(value)


def _is_model(cls: Any) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(cls, type) and issubclass(cls, pydantic.BaseModel)


def _lower(value: Any) -> Any:
    """One level of a typed value, made plain. What comes back unchanged, the codec refuses."""
    cls = type(value)
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(cls):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(cls)}
    if _is_model(cls):
        return _lower_model(value.model_dump(by_alias=True, round_trip=True))
    if isinstance(value, set | frozenset | bytearray | memoryview):
        return value  # No stable order, or not immutable: these would not come back as they went.
    try:
        return msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=_lower_strictly)
    except TypeError:
        return value


def _lower_strictly(value: Any) -> Any:
    if not _is_model(type(value)):
        raise TypeError
    return _lower(value)


def _lower_model(value: Any) -> Any:
    """Pydantic's own JSON forms, except that bytes stay bytes."""
    from pydantic_core import to_jsonable_python

    if isinstance(value, dict):
        keys = to_jsonable_python(dict.fromkeys(value))
        return dict(zip(keys, map(_lower_model, value.values()), strict=True))
    if isinstance(value, list | tuple | set | frozenset):
        return [_lower_model(item) for item in value]
    return value if isinstance(value, bytes) else to_jsonable_python(value)


def _lift(cls: Any, value: Any) -> Any:
    if _is_model(cls):
        return cls.model_validate(value, strict=False)
    return value  # msgspec checks that it is an instance.
