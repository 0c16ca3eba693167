"""What is refused, and what the refusal says."""

import pickle

import pytest

from durable_fast import codec
from durable_fast.errors import CodecError
from tests.support.values import blob_of, varint


@pytest.mark.parametrize(
    ("value", "kind", "code"),
    [
        ((1, 2), TypeError, "unsupported_value_type: cannot encode tuple"),
        (2**63, ValueError, "integer_overflow: "),
        (-(2**63) - 1, ValueError, "integer_overflow: "),
        (float("nan"), ValueError, "non_finite_float: "),
        ({"fine": 0, 1: 2}, ValueError, "invalid_map_key: "),
        ("\ud800", UnicodeEncodeError, "invalid_utf8_string: "),
        ("订" * 500 + "\udfff", UnicodeEncodeError, "invalid_utf8_string: "),
    ],
    ids=lambda parameter: ascii(parameter)[:20],
)
def test_a_refused_value_is_named_by_its_path(value, kind, code):
    with pytest.raises(kind, match=f"^{code}") as caught:
        codec.encode([[0], {"before": {}, "lines": [None, value]}])
    assert isinstance(caught.value, CodecError)
    assert '$[1]["lines"][1]' in str(caught.value)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (caught.type, str(caught.value))


def test_a_path_is_short_and_safe_to_print():
    with pytest.raises(CodecError) as caught:
        codec.encode({"\x1b[2J\n" + "k" * 10_000: object()})
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize(
    ("datum", "words", "offset"),
    [
        ("", "truncated", 10),
        ("0c 04 00 06 0000", "truncated", 13),
        ("0a 01", "truncated", 10),
        ("0c 04 00 10 00", "no such union branch", 13),
        ("01 00", "no such union branch", 10),
        ("02 02", "neither 0 nor 1", 10),
        ("04 ffffffffffffffffff02", "more than 64 bits", 10),
        ("04 8080808080808080808000", "more than 64 bits", 10),
        ("0a 06 eda080", "invalid UTF-8", 10),
        ("0e 02 02ff 00 00", "invalid UTF-8", 12),
        ("06 000000000000f07f", "not finite", 10),
        ("00 00", "trailing bytes", 11),
    ],
)
def test_a_bad_datum_is_located(datum, words, offset):
    pattern = f"^invalid_payload_framing: .*{words}.* at byte offset {offset}$"
    with pytest.raises(CodecError, match=pattern) as caught:
        codec.decode(blob_of(datum))
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize("bad", [b"\x80", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"])
def test_invalid_utf8_is_found_anywhere_in_long_text(bad):
    for at in range(0, 200, 7):
        utf8 = ("é" * at).encode() + bad + ("é" * (199 - at)).encode()
        with pytest.raises(CodecError, match="invalid UTF-8"):
            codec.decode(blob_of(b"\x0a" + varint(len(utf8)) + utf8))


def test_bad_base64_is_located():
    with pytest.raises(CodecError, match="base64-decode the blob at offset 16"):
        codec.decode("wwHioz3/VYAiNwQO\n")


@pytest.mark.parametrize(
    "schema",
    [
        "",
        "{",
        "null",
        '"nothing"',
        '{"type": "record"}',
        '{"type": "record", "name": "9", "fields": []}',
        '{"type": "enum", "name": "a.", "aliases": ["!"], "symbols": []}',
        '{"type": "fixed", "name": "F", "size": 18446744073709551615}',
        "[" * 100_000,
    ],
    ids=lambda schema: schema[:60],
)
def test_a_bad_schema_has_no_fingerprint(schema):
    with pytest.raises(CodecError, match=r"^invalid_schema: "):
        codec.fingerprint(schema)


def test_an_error_in_a_subclass_passes_through():
    class Broken(list):
        def __iter__(self):
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        codec.encode([Broken()])
