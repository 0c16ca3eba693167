"""Python code that runs in the middle of an encode, and the references held meanwhile."""

import contextlib
import gc
import sys
from dataclasses import dataclass

import pytest

from durable_fast import _core, codec
from durable_fast.errors import CodecError
from tests.support.values import blob_of


class Meddler(list):
    """An empty list that does something when the encoder reaches it."""

    def __init__(self, action):
        self.action = action

    def __iter__(self):
        self.action()
        gc.collect(0)
        return iter(())


def fresh_items():
    return [[str(number) * 50] for number in range(50)]


LIST_CHANGES = {
    "clear": list.clear,
    "shrink": list.pop,
    "grow": lambda items: items.extend(fresh_items()),
    "replace": lambda items: items.__setitem__(slice(None), [None] * len(items)),
}
DICT_CHANGES = {
    "clear": dict.clear,
    "shrink": dict.popitem,
    "grow": lambda pairs: pairs.update((f"new {n}", n) for n in range(1000)),
    "replace": lambda pairs: pairs.update(dict.fromkeys(pairs)),
}


def assert_refused_or_valid(outer, count):
    try:
        blob = codec.encode(outer)
    except CodecError as error:
        assert str(error).startswith("value_mutated: ")
    else:
        (inner,) = codec.decode(blob)
        assert len(inner) == count


@pytest.mark.parametrize("change", LIST_CHANGES)
@pytest.mark.parametrize("position", [0, 25, 50])
def test_a_list_changed_during_encode_gives_an_error_or_a_valid_payload(change, position):
    outer = [fresh_items()]
    outer[0].insert(position, Meddler(lambda: LIST_CHANGES[change](outer[0])))
    assert_refused_or_valid(outer, 51)


@pytest.mark.parametrize("change", DICT_CHANGES)
def test_a_dict_changed_during_encode_gives_an_error_or_a_valid_payload(change):
    outer = [{"first": Meddler(lambda: DICT_CHANGES[change](outer[0]))}]
    outer[0].update((str(number), item) for number, item in enumerate(fresh_items()))
    assert_refused_or_valid(outer, 51)


def test_a_container_outlives_its_last_other_reference():
    outer = [[Meddler(lambda: outer.__setitem__(0, None)), *fresh_items()]]
    assert codec.decode(codec.encode(outer)) == [[[], *fresh_items()]]


def test_the_codec_can_be_used_in_the_middle_of_an_encode():
    value = ["before", Meddler(lambda: codec.decode(codec.encode("inner" * 9))), "after"]
    assert codec.decode(codec.encode(value)) == ["before", [], "after"]


@dataclass
class Box:
    content: object


def unbox(value):
    return value.content if isinstance(value, Box) else value


def test_a_default_stands_in_for_other_types():
    value = {"a": (1, Box(Box(b"x"))), "b": Box({"c": Box(2.5)})}
    assert _core.encode_with(value, unbox) == codec.encode({"a": [1, b"x"], "b": {"c": 2.5}})


def test_a_default_refuses_by_returning_the_object():
    with pytest.raises(TypeError, match=r"cannot encode set at \$\[0\]\[1\]"):
        _core.encode_with([Box((0, set()))], unbox)


@pytest.mark.parametrize("default", [Box, lambda value: [value]])
def test_a_default_that_never_ends_is_stopped(default):
    with pytest.raises(CodecError, match=r"^nesting_too_deep: "):
        _core.encode_with(object(), default)


def test_calls_keep_no_references_and_no_objects():
    text = "".join(["订单"] * 200)
    inner = {"key": [text, 10**12, 0.5, b"bytes", Meddler(int)]}
    blob = codec.encode(inner)
    truncated = blob_of("0c 04 0e 02 0261 0a04 6162 00 0c 04 06 0000000000000000")
    calls = [
        (codec.encode, [inner]),
        (codec.encode, [[inner, object()]]),
        (codec.encode, [inner, {1: 2}]),
        (codec.encode, [inner, "\ud800"]),
        (lambda value: _core.encode_with(value, unbox), Box((inner,))),
        (codec.decode, blob),
        (codec.decode, truncated),
        (codec.decode, bytearray(b"junk")),
    ]

    def counts_after(repeats):
        for call, argument in calls * repeats:
            with contextlib.suppress(CodecError):
                call(argument)
        gc.collect()
        return sys.getallocatedblocks(), [sys.getrefcount(each) for each in (text, inner, blob)]

    blocks, references = counts_after(10)
    blocks_later, references_later = counts_after(2000)
    assert references_later == references
    assert blocks_later - blocks < 500
