"""Agreement with the official SDK's codec, on seeded random input."""

import base64
import collections
import decimal
import enum
import json
import random
import re

import pytest
from durable_workflow import _avro as official
from fastavro.schema import fingerprint, to_parsing_canonical_form

from durable_fast import codec
from durable_fast.errors import CodecError
from tests.support.values import blob_of, random_value


def code_of(error):
    return str(error).partition(": ")[0]


@pytest.mark.parametrize("seed", range(5))
def test_random_values_give_the_same_blobs_and_come_back_alike(seed):
    rng = random.Random(seed)
    for _ in range(300):
        value = random_value(rng)
        blob = official.encode(value)
        assert codec.encode(value) == blob
        assert repr(codec.decode(blob)) == repr(value)


# No encoder writes these. The official Python codec lets them through; the PHP one does not.
STRICTER = re.compile("no such union branch|neither 0 nor 1|more than 64 bits|not finite")


@pytest.mark.parametrize("seed", range(5))
def test_damaged_frames_get_the_same_verdict(seed):
    rng = random.Random(seed)
    verdicts = collections.Counter()
    for _ in range(1000):
        frame = bytearray(base64.b64decode(codec.encode(random_value(rng, 2))))
        at = rng.randrange(len(frame))
        frame[at : at + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
        blob = base64.b64encode(frame).decode()
        try:
            expected = repr(official.decode(blob))
        except ValueError as error:
            with pytest.raises(CodecError, match=f"^{code_of(error)}: "):
                codec.decode(blob)
            verdicts["refused"] += 1
            continue
        try:
            assert repr(codec.decode(blob)) == expected
            verdicts["read"] += 1
        except CodecError as error:
            assert STRICTER.search(str(error))
    assert min(verdicts["read"], verdicts["refused"]) > 100


class Level(enum.IntEnum):
    HIGH = 3


class Colour(str, enum.Enum):  # noqa: UP042 (its `str()` is not its value)
    RED = "red"


class Backwards(list):
    def __iter__(self):
        return reversed(self)


class Proxy:
    """Passes for what it wraps, as the lazy objects of web frameworks do."""

    def __init__(self, target):
        self._target = target

    __class__ = property(lambda self: type(self._target))

    def __getattr__(self, name):
        return getattr(self._target, name)

    def __iter__(self):
        return iter(self._target)


def subclass_of(value):
    return type("Sub", (type(value),), {})(value)


def test_the_same_subclasses_are_accepted():
    values = [
        Level.HIGH,
        Colour.RED,
        {Colour.RED: 1},
        collections.OrderedDict(b=1, a=2),
        collections.defaultdict(list, a=[]),
        collections.Counter("aab"),
        Backwards([1, 2, 3]),
        Proxy([1]),
        Proxy({"a": 1}),
        *map(subclass_of, [7, 0.5, "é", "é" * 500, b"x", [1], {"a": 1}]),
    ]
    assert codec.encode_many(values) == official.encode_many(values)


@pytest.mark.parametrize(
    "value",
    [
        (),
        bytearray(),
        memoryview(b""),
        set(),
        collections.UserDict(),
        enum.Enum("Plain", "A").A,
        decimal.Decimal(1),
        2**63,
        float("-inf"),
        subclass_of(float("nan")),
        {1: 2},
        {b"key": 2},
        collections.OrderedDict({None: 1}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_same_values_are_refused_with_the_same_type_and_code(value):
    with pytest.raises((TypeError, ValueError)) as theirs:
        official.encode([value])
    with pytest.raises(theirs.type, match=f"^{code_of(theirs.value)}: "):
        codec.encode([value])


@pytest.mark.parametrize("value", ["\ud800", {"\udc00": 1}], ids=["string", "key"])
def test_a_lone_surrogate_is_a_unicode_error_in_both(value):
    for encode in (official.encode, codec.encode):
        with pytest.raises(UnicodeEncodeError) as caught:
            encode(value)
        assert (caught.value.encoding, caught.value.start) == ("utf-8", 0)


@pytest.mark.parametrize(
    ("blob", "words"),
    [
        ('{"a": 1}', "look like JSON"),
        (" [1]", "look like JSON"),
        ("7", "look like JSON"),
        ("wwHioz3/VYAiNwA", "base64-decode"),
        ("wwHioz3/ VYAiNwA=", "base64-decode"),
        ("wwHioz3_VYAiNwA=", "base64-decode"),
        ("wwHioz3/VYAiNw==AA==", "base64-decode"),
        ("=", "base64-decode"),
        ("é", "base64-decode"),
        ("\ud800", "base64-decode"),
        (7, "base64-decode"),
        (None, "base64-decode"),
        ("", "empty"),
        ("null", "c301"),
        ("wwE=", "c301"),
        ("wwEdoz3/VYAiNwA=", "1da33dff55802237"),
        (blob_of("0a 08 61"), "truncated"),
        (blob_of("10"), "malformed"),
        (blob_of("0a 02 ff"), "malformed"),
        (blob_of("00 00"), "trailing bytes"),
        (blob_of("06 000000000000f87f"), "unknown named Value branch"),
    ],
    ids=ascii,
)
def test_bad_blobs_are_refused_with_the_same_code_and_key_words(blob, words):
    with pytest.raises(ValueError, match=words) as theirs:
        official.decode(blob)
    with pytest.raises(ValueError, match=f"^{code_of(theirs.value)}: .*{words}"):
        codec.decode(blob)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "int", "logicalType": "date"},
        {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2},
        {"type": "fixed", "name": "a.F", "size": 16, "logicalType": "uuid"},
        {"type": "map", "values": {"type": "array", "items": "int", "name": 3}, "size": "big"},
        ["null", {"type": "enum", "name": "E", "symbols": ["A"], "default": "A"}],
        {
            "type": "record",
            "name": "R",
            "namespace": "n",
            "fields": [{"name": "next", "type": ["null", "R"], "default": None, "items": 1.5}],
        },
    ],
)
def test_fingerprints_ignore_the_same_attributes_as_the_official_sdks_avro_library(schema):
    expected = fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
    assert codec.fingerprint(json.dumps(schema)) == expected
