"""The codec's memory and the package's import time, each in a process of its own."""

import subprocess
import sys

import pytest

from benches.test_codec import CASES
from durable_fast import codec

reads_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/status")

MEMORY = """
import sys
from pathlib import Path
from durable_fast import codec

def memory(field):
    status = Path("/proc/self/status").read_text()
    return int(status.split(field + ":")[1].split()[0]) * 1024
"""

DECODE_PEAK = """
def size(value, seen):
    if id(value) in seen:
        return 0
    seen.add(id(value))
    parts = value if type(value) is list else []
    if type(value) is dict:
        parts = [*value, *value.values()]
    return sys.getsizeof(value) + sum(size(part, seen) for part in parts)

blob = Path(sys.argv[1]).read_bytes()
before = memory("VmRSS")
value = codec.decode(blob)
peak = memory("VmHWM") - before
assert codec.encode(value).encode() == blob
print((peak - size(value, set())) / len(blob))
"""

LEAK = """
from durable_fast.errors import CodecError

def calls(count):
    for n in range(count // 4):
        value = {f"key {n}": [n, n / 2, "é" * (n % 400), b"bytes", {"nested": None}]}
        blob = codec.encode(value)
        assert codec.decode(blob) == value
        for call, bad in (codec.encode, [value, object()]), (codec.decode, blob[:-4]):
            try:
                call(bad)
            except CodecError:
                continue
            raise AssertionError(bad)

calls(100_000)
before = memory("VmRSS")
calls(1_000_000)
print(memory("VmRSS") - before)
"""

IMPORT = """
import time
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""


def printed_by(script, *args):
    return float(subprocess.check_output([sys.executable, "-c", script, *args]))


@reads_proc
@pytest.mark.parametrize("name", list(CASES)[2:])
def test_decode_peak(report, tmp_path, name):
    path = tmp_path / "blob"
    path.write_text(codec.encode(CASES[name][0]()))
    peak = printed_by(MEMORY + DECODE_PEAK, path)
    report.bound(f"decode {name}: peak beyond the result, in blobs", peak, at_most=3, unit="x")


@reads_proc
def test_leak(report):
    # One leaked object in each call of any one kind would come to 4 MB or more.
    grown = printed_by(MEMORY + LEAK)
    report.bound("memory kept after a million codec calls", grown, at_most=2**19, unit="B")


@pytest.mark.parametrize(
    ("name", "statement", "target"),
    [
        ("the package", "import {}", 4),
        (
            "client, worker and decorators",
            "from {} import Client, Worker, activity, workflow",
            None,
        ),
    ],
)
def test_import(report, tmp_path, monkeypatch, name, statement, target):
    # An installed package has its bytecode, so both sides get theirs, whatever the environment.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path))
    samples = {"durable_fast": [], "durable_workflow": []}
    for _ in range(12):
        for package, times in samples.items():
            times.append(printed_by(IMPORT.format(statement.format(package))))
    ours, peer = (times[1:] for times in samples.values())  # The first import compiles.
    report.compare(f"import {name}", ours=ours, peer=peer, target=target)
