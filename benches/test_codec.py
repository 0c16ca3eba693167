"""The codec beside the official SDK's, with MessagePack plus base64 as the limit."""

import base64
import json
import random

import msgspec
import pybase64
import pytest
from durable_workflow import _avro as official

from benches.harness import Timed
from durable_fast import codec
from tests.support.shared import shared_path


def mid_sized():
    def with_bytes(fields):
        return base64.b64decode(fields["$avro_bytes"]) if "$avro_bytes" in fields else fields

    text = shared_path("fixtures/avro-value-benchmark-v1.json").read_text(encoding="utf-8")
    return json.loads(text, object_hook=with_bytes)["value"]


def records():
    rng = random.Random(1)
    return [
        {
            "id": number,
            "sku": f"SKU-{rng.randrange(10**6):06}",
            "customer": f"customer-{rng.randrange(10**4)}@example.com",
            "quantity": rng.randrange(1, 20),
            "price": rng.randrange(100, 10**5) / 100,
            "paid": rng.random() < 0.5,
            "note": None,
            "tags": rng.sample(["gift", "fragile", "express", "bulk"], 2),
        }
        for number in range(10_000)
    ]


def floats():
    rng = random.Random(2)
    return [rng.random() for _ in range(100_000)]


def text():
    words = ["order", "shipped", "naïve", "größe", "déjà", "заказ", "доставлен", "订单", "已发货"]
    utf8 = " ".join(random.Random(3).choices(words, k=200_000)).encode()
    return utf8[: 2**20].decode(errors="ignore")


# Name: the value, and the targets for encoding and decoding.
CASES = {
    "two arguments": (lambda: ["order-123", 7], 40, 25),
    "mid-sized value": (mid_sized, 70, 30),
    "10,000 records": (records, 150, 40),
    "100,000 floats": (floats, 400, 70),
    "1 MiB of text": (text, 2.5, 4),
    "4 MiB of bytes": (lambda: random.Random(4).randbytes(4 * 2**20), 10, 15),
}

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder().decode


def limit_encode(value):
    return pybase64.b64encode_as_string(_pack(value))


def limit_decode(blob):
    return _unpack(pybase64.b64decode(blob, validate=True))


@pytest.mark.parametrize("name", CASES)
def test_encode(report, name):
    make, target, _ = CASES[name]
    value = make()
    # CPython keeps a string's UTF-8 form once asked for it, which would leave nothing to measure.
    fresh = (lambda: (value[:1] + value[1:],)) if isinstance(value, str) else None

    def side(encode, expected):
        return Timed(encode, value, setup=fresh, check=lambda blob: blob == expected)

    blob = official.encode(value)
    report.compare(
        f"encode {name}",
        ours=side(codec.encode, blob),
        peer=side(official.encode, blob),
        limit=side(limit_encode, limit_encode(value)),
        target=target,
    )


@pytest.mark.parametrize("name", CASES)
def test_decode(report, name):
    make, _, target = CASES[name]
    value = make()

    def side(decode, blob):
        return Timed(decode, blob, check=lambda decoded: repr(decoded) == repr(value))

    blob = official.encode(value)
    report.compare(
        f"decode {name}",
        ours=side(codec.decode, blob),
        peer=side(official.decode, blob),
        limit=side(limit_decode, limit_encode(value)),
        target=target,
    )
