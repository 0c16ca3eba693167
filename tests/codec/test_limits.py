"""Input that is too deep, too large or untruthful is refused, and never crashes the process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from durable_fast import codec
from durable_fast.errors import CodecError
from tests.support.values import blob_of, nested

PRELUDE = """
import sys
import pytest
from durable_fast import _core, codec
from durable_fast.errors import CodecError
from tests.support.values import blob_of, nested, varint

if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (2 * 2**30, 2 * 2**30))

def refused(code, call, argument):
    with pytest.raises(CodecError, match=code):
        call(argument)
"""


def run_within_2_gib(script, **environment):
    return subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


def passes(script, **environment):
    process = run_within_2_gib(script, **environment)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    ("wrap", "opening"),
    [(lambda inner: [inner], "0c02"), (lambda inner: {"k": inner}, "0e02026b")],
    ids=["lists", "dicts"],
)
@pytest.mark.parametrize(("core", "core_datum"), [([], "0c00"), ({"": 0}, "0e0200040000")])
def test_both_directions_take_512_levels_and_no_more(wrap, opening, core, core_datum):
    value = core
    for _ in range(511):
        value = wrap(value)
    blob = blob_of(opening * 511 + core_datum + "00" * 511)
    assert codec.encode(value) == blob
    assert codec.encode(codec.decode(blob)) == blob
    with pytest.raises(CodecError, match=r"^nesting_too_deep: "):
        codec.encode(wrap(value))
    with pytest.raises(CodecError, match=r"^nesting_too_deep: .* at byte offset"):
        codec.decode(blob_of(opening * 512 + core_datum + "00" * 512))


def test_a_cycle_is_the_recursion_error_that_the_official_codec_raises():
    value = {"items": []}
    value["items"].append(value)
    with pytest.raises(RecursionError, match=r"^nesting_too_deep: a cycle") as caught:
        codec.encode(value)
    assert isinstance(caught.value, CodecError)
    assert isinstance(caught.value, ValueError)


def test_depth_needs_no_stack_even_in_a_greenlet_on_a_small_thread():
    passes("""
        import threading, greenlet

        deep, deepest, cycle = nested(1_000_000), nested(512), []
        cycle.append(cycle)
        kept = []  # CPython itself needs stack to free a deep list.

        def work():
            refused("nesting_too_deep", codec.encode, deep)
            refused("nesting_too_deep", codec.encode, cycle)
            for levels in (3000, 200_000, 1_000_000):
                refused("nesting_too_deep", codec.decode, blob_of("0c02" * levels + "00" * levels))
            kept.append(codec.decode(codec.encode(deepest)))

        threading.stack_size(128 * 1024)
        thread = threading.Thread(target=lambda: greenlet.greenlet(work).switch())
        thread.start()
        thread.join()
        assert kept == [deepest]
    """)


def test_a_value_that_doubles_40_times_is_refused():
    passes("""
        for leaf in ([], None, "x" * 1000):
            value = leaf
            for _ in range(40):
                value = [value, value]
            refused("^payload_too_large: .* 268435456 bytes", codec.encode, value)

        value = ()
        for _ in range(40):
            value = (value, value)
        refused("^payload_too_large: ", lambda value: _core.encode_with(value, repr), value)
    """)


def test_lengths_that_lie_are_refused_before_allocating():
    passes("""
        for tag in (b"\\x08", b"\\x0a", b"\\x0c", b"\\x0e"):
            for claim in (10**9, 2**40, 2**63 - 1, -(2**40), -(2**63)):
                refused("truncated", codec.decode, blob_of(tag + varint(claim) + bytes(20)))

        # Each of these counts fits the bytes left, but together they would take 16 GB.
        claims = (b"\\x0c" + varint(4_000_000)) * 500
        refused("truncated", codec.decode, blob_of(claims + bytes(4_000_001)))
    """)


def test_the_default_limit_is_256_mib_in_both_directions():
    passes("""
        largest = 256 * 2**20 - 16  # The header, a tag and a length of five bytes.
        assert len(codec.decode(codec.encode(bytes(largest)))) == largest
        refused("^payload_too_large: ", codec.encode, bytes(largest + 1))
        blob = codec.encode(bytes(largest + 1), max_size=2**30)
        refused("^payload_too_large: ", codec.decode, blob)
    """)


@pytest.mark.parametrize("value", [None, 2**40, "é" * 300, b"x" * 5000, nested(5), [0.5] * 2000])
def test_one_call_can_have_its_own_limit(value):
    blob = codec.encode(value)
    size = len(blob.rstrip("=")) * 3 // 4
    assert codec.encode(value, max_size=size) == blob
    assert codec.decode(blob, max_size=size) == value
    with pytest.raises(CodecError, match=r"^payload_too_large: "):
        codec.encode(value, max_size=size - 1)
    with pytest.raises(CodecError, match=r"^payload_too_large: "):
        codec.decode(blob, max_size=size - 1)


def test_the_environment_sets_the_limit_of_a_process():
    script = """
        codec.encode(bytes(80))
        refused("limit of 100 bytes", codec.encode, bytes(100))
    """
    passes(script, DURABLE_FAST_MAX_PAYLOAD_SIZE="100")
    process = run_within_2_gib("", DURABLE_FAST_MAX_PAYLOAD_SIZE="1 GB")
    assert "DURABLE_FAST_MAX_PAYLOAD_SIZE must be a number of bytes" in process.stderr


def test_a_large_container_that_occurs_again_is_written_in_full_and_counts_as_deep():
    shared = [nested(510), {"bulk": bytes(100_000)}]
    assert codec.decode(codec.encode([shared[1], [shared[1]], shared[1]])) == [
        shared[1],
        [shared[1]],
        shared[1],
    ]
    assert codec.encode([shared, shared]) == codec.encode([shared, [*shared]])
    with pytest.raises(CodecError, match=r"^nesting_too_deep: "):
        codec.encode([shared, [shared]])
