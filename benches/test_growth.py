"""Time per item and memory at ten times the usual size, on an SQLite file."""

import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/status")


@pytest.fixture
def figures(tmp_path):
    def run(scenario):
        command = [sys.executable, "-m", "benches.growth", scenario, f"sqlite:///{tmp_path}/app.db"]
        return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))

    return run


def test_long_run(report, figures):
    marks = figures("long_run")
    first, last = (marks[at + 1]["cpu"] - marks[at]["cpu"] for at in (0, 9))
    name = "a run of 100,000 steps"
    report.bound(f"{name}: CPU, last 10,000 over first", last / first, at_most=1.5, unit="x")
    grown = (marks[10]["resident"] - marks[1]["resident"]) / 90_000
    report.bound(f"{name}: memory per step", grown, at_most=1024, unit="B")


def test_closed_runs(report, figures):
    first, *_, last = figures("closed_runs")
    name = "100,000 closed runs"
    ratio = last["cpu"] / first["cpu"]
    report.bound(f"{name}: CPU, last 10,000 over first", ratio, at_most=1.5, unit="x")
    ratio = last["resident"] / first["resident"]
    report.bound(f"{name}: memory over that at 10,000", ratio, at_most=1.1, unit="x")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads glibc's mallinfo2")
def test_leak(report, figures, monkeypatch):
    # Python's objects then come from glibc too, and a freed block counts as free at once.
    monkeypatch.setenv("PYTHONMALLOC", "malloc")
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
    # One small object kept for each run would come to 320 KB or more.
    report.bound("memory kept after 10,240 runs", figures("leak"), at_most=2**18, unit="B")


def test_sleeping_runs(report, figures):
    found = figures("sleeping_runs")
    few, many, name = found["few"], found["many"], "10,000 sleeping runs"
    ratio = many["workflow"] / few["workflow"]
    report.bound(f"{name}: CPU per workflow over that at 1,000", ratio, at_most=1.5, unit="x")
    ratio = many["resident"] / few["resident"]
    report.bound(f"{name}: memory over that at 1,000", ratio, at_most=1.5, unit="x")
    report.bound(f"{name}: idle worker's CPU each second", found["idle"], at_most=0.01, unit="s")
