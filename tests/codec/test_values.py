"""What survives a round trip."""

import collections
import gc
import random
import sys
import threading

import pytest

from durable_fast import _core, codec
from durable_fast.errors import CodecError
from tests.support.values import ALPHABETS, HEADER, blob_of, random_text, random_value, varint


def round_trip(value):
    return codec.decode(codec.encode(value))


def test_values_that_look_alike_stay_distinct():
    values = [True, 1, 1.0, "1", b"1", False, 0, 0.0, -0.0, "", b"", None, [], {}]
    assert repr(round_trip(values)) == repr(values)
    assert len(set(codec.encode_many(values))) == len(values)


def test_pairs_keep_their_order():
    keys = [str(number) for number in random.Random(0).sample(range(5000), 5000)]
    assert list(round_trip(dict.fromkeys(keys))) == keys


def test_decoded_keys_hash_and_compare_like_literals():
    keys = ["", "a", "id", "é", "größe", "订单", "🌍", "k" * 64, "k" * 65, "é" * 300, "订" * 300]
    for _ in range(2):  # The second time, keys come from the cache.
        decoded = round_trip({key: index for index, key in enumerate(keys)})
        assert [decoded[key] for key in keys] == list(range(len(keys)))
        assert [hash(key) for key in decoded] == [hash(key) for key in keys]
        assert [key.isascii() for key in decoded] == [key.isascii() for key in keys]


def test_a_dict_with_deletions_round_trips():
    value = {str(number): number for number in range(100)}
    for number in range(0, 100, 3):
        del value[str(number)]
    value["0"] = "back"
    assert list(round_trip(value).items()) == list(value.items())


def test_instance_dicts_round_trip():
    class Order:
        def __init__(self, **fields):
            for name, value in fields.items():
                setattr(self, name, value)

    first, second = Order(id=1, sku="a", note=None), Order(sku="b", id=2)
    del first.sku
    assert repr(round_trip([vars(first), vars(second)])) == repr([vars(first), vars(second)])


def test_an_ordered_dict_is_written_in_its_own_order():
    value = collections.OrderedDict(a=1, b=2)
    value.move_to_end("a")
    assert list(round_trip(value)) == ["b", "a"]


def test_long_text_of_every_width_and_length_round_trips():
    rng = random.Random(1)
    texts = [random_text(rng, length) for length in [*range(60, 700), 5000, 70_000]]
    texts += [char * 301 for alphabet in ALPHABETS for char in alphabet]
    texts += ["a" * at + char + "a" * (300 - at) for at in range(301) for char in "é订🌍"]
    for text in texts:
        utf8 = text.encode()
        blob = codec.encode(text)
        assert blob == blob_of(b"\x0a" + varint(len(utf8)) + utf8)
        # Strings of different widths are unequal even if their characters are the same.
        assert codec.decode(blob) == text


@pytest.mark.parametrize(
    ("datum", "value"),
    [
        ("0c 02 0402 02 0404 00", [1, 2]),
        ("0c 03 08 0402 0404 00", [1, 2]),
        ("0c 01 04 0402 04 0404 0406 01 02 00 00", [1, 2, 3, None]),
        ("0e 02 0261 00 01 08 0262 0c00 00", {"a": None, "b": []}),
        ("0c 02 0c 02 00 02 00 00 02 0e00 00", [[None, None], {}]),
        ("0e 06 0261 0402 0262 0404 0261 0406 00", {"a": 3, "b": 2}),
        ("8400 8e8000", 7),
    ],
)
def test_forms_that_other_writers_may_use_decode(datum, value):
    assert repr(codec.decode(blob_of(datum))) == repr(value)


def test_spare_bits_in_the_last_base64_character_are_ignored():
    assert codec.decode("wwHioz3/VYAiNwB=") is None


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_a_blob_may_be_bytes(kind):
    assert codec.decode(kind(b"wwHioz3/VYAiNwQO")) == 7


def test_envelopes():
    envelope = codec.envelope(7)
    assert envelope == {"codec": "avro", "blob": "wwHioz3/VYAiNwQO"}
    assert codec.decode_envelope(envelope) == codec.decode_envelope(envelope["blob"]) == 7
    assert codec.decode_envelope(None) is None
    assert codec.decode_envelope({"codec": "avro", "blob": None}) is None
    with pytest.raises(CodecError, match="external storage"):
        codec.decode_envelope({"codec": "avro", "external_storage": {"uri": "s3://bucket/key"}})


def test_the_bundled_schema_gives_the_fingerprint_of_every_frame():
    assert codec.fingerprint(_core.VALUE_SCHEMA) == HEADER[2:].hex()
    assert codec.fingerprint('{"type": "int"}') == codec.fingerprint('"int"') == "8f5c393f1ad57572"


@pytest.mark.parametrize("enabled", [True, False])
def test_decoding_leaves_the_garbage_collector_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        round_trip([[]])
        with pytest.raises(CodecError):
            codec.decode(blob_of("0c 02 10"))
        assert gc.isenabled() is enabled
    finally:
        gc.enable()


def test_threads_do_not_disturb_each_other():
    def work(seed):
        rng = random.Random(seed)
        values = [[random_value(rng), rng.randbytes(2**20 * (n % 2))] for n in range(20)]
        agreed.append(all(round_trip(value) == value for value in values))

    agreed = []
    threads = [threading.Thread(target=work, args=[seed]) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert agreed == [True] * 4


@pytest.mark.parametrize("direction", ["encode", "decode"])
def test_other_threads_run_during_a_large_call(direction):
    value = bytes(32 * 2**20)
    call, argument = getattr(codec, direction), value
    if direction == "decode":
        argument = codec.encode(value)
    go, ran = threading.Event(), []
    thread = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now a thread runs only when another lets go of the GIL.
    try:
        thread.start()
        go.set()
        for _ in range(200):
            if not ran:
                call(argument)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        thread.join()
