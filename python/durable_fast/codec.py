"""The payload codec: plain values to and from base64 Avro blobs.

A plain value is `None`, a `bool`, a 64-bit `int`, a finite `float`, `bytes`, a `str`, a `list`, or
a `dict` with string keys. Whatever is refused raises `durable_fast.errors.CodecError`.
"""

from collections.abc import Iterable as _Iterable
from collections.abc import Mapping as _Mapping
from typing import Any as _Any

from durable_fast import _core
from durable_fast._codec.errors import CodecValueError as _CodecValueError
from durable_fast._core import decode, encode

__all__ = [
    "decode",
    "decode_envelope",
    "decode_many",
    "encode",
    "encode_many",
    "envelope",
    "fingerprint",
    "install",
    "uninstall",
]

_NAME = "avro"


def encode_many(values: _Iterable[object], *, max_size: int | None = None) -> list[str]:
    """Encode each value as a blob of its own."""
    return [encode(value, max_size=max_size) for value in values]


def decode_many(blobs: _Iterable[str | bytes], *, max_size: int | None = None) -> list[_Any]:
    """Decode each blob."""
    return [decode(blob, max_size=max_size) for blob in blobs]


def envelope(value: object, *, max_size: int | None = None) -> dict[str, str]:
    """Encode a value as `{"codec": "avro", "blob": ...}`, the form that requests carry."""
    return {"codec": _NAME, "blob": encode(value, max_size=max_size)}


def decode_envelope(
    payload: _Mapping[str, _Any] | str | None,
    codec: str | None = _NAME,
    *,
    max_size: int | None = None,
) -> _Any:
    """Decode an envelope, or a bare blob whose codec is `codec`. No payload gives `None`."""
    if payload is None:
        return None
    blob: _Any = payload
    if isinstance(payload, _Mapping):
        codec = payload.get("codec")
        blob = payload.get("blob", payload)
    if codec != _NAME:
        raise _CodecValueError(
            f"unsupported_payload_codec: the codec must be {_NAME!r}, not {codec!r:.80}"
        )
    if isinstance(blob, _Mapping):
        raise _CodecValueError(
            "invalid_payload_framing: the envelope has no blob"
            " (payloads in external storage are not supported)"
        )
    return None if blob is None else decode(blob, max_size=max_size)


def fingerprint(schema_json: str) -> str:
    """The CRC-64-AVRO of a schema's canonical form: 16 hex digits, in a frame's byte order."""
    return _core.fingerprint(schema_json).hex()


def install() -> None:
    """Make the official SDK, `durable-workflow`, use this codec throughout the process.

    Raises `Unsupported`, and changes nothing, if that SDK is missing or its codec is not as
    expected. A second call does nothing.
    """
    from durable_fast._codec import drop_in

    drop_in.install({each.__name__: each for each in (encode, encode_many, decode, decode_many)})


def uninstall() -> None:
    """Give the official SDK its own codec back. Without `install()`, this does nothing."""
    from durable_fast._codec import drop_in

    drop_in.uninstall()
