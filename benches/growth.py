"""Scenarios at ten times the usual size. Each runs in its own process, and prints its figures."""

import ctypes
import gc
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from durable_fast import Client, Worker, activity, workflow

TENTH = 10_000
marks = []


def mark():
    """CPU seconds and resident bytes so far."""
    cpu = time.process_time()
    gc.collect()
    resident = int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) * 1024
    return {"cpu": cpu, "resident": resident}


@activity
def add_one(number):
    if number % TENTH == 1:
        marks.append(mark())
    return number + 1


@workflow
def count(ctx, first, steps):
    total = first
    for _ in range(steps):
        total = ctx.activity(add_one, total)
    return total


@workflow
def sleeper(ctx):
    ctx.sleep(30 * 86_400)


def in_parallel(call, times):
    with ThreadPoolExecutor(8) as pool:
        for caller in [
            pool.submit(lambda: all(call() for _ in range(times // 8))) for _ in range(8)
        ]:
            assert caller.result()


def cpu_per_workflow(client):
    began = time.process_time()
    in_parallel(lambda: client.execute(count, 2, 3) == 5, 1000)
    return (time.process_time() - began) / 1000


def long_run(client):
    assert client.execute(count, 1, 10 * TENTH + 1) == 10 * TENTH + 2
    return marks


def closed_runs(client):
    figures = []
    for _ in range(10):
        began = time.process_time()
        in_parallel(lambda: client.execute(count, 2, 0) == 2, TENTH)
        figures.append(mark() | {"cpu": time.process_time() - began})
    return figures


class Mallinfo(ctypes.Structure):
    _fields_ = [("counters", ctypes.c_size_t * 10)]


def allocated():
    """Bytes that glibc has handed out and not got back, from its heaps and by `mmap`."""
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Mallinfo
    counters = mallinfo().counters
    return counters[4] + counters[7]


def leak(client):
    def runs(times):
        in_parallel(lambda: client.execute(count, 2, 3) == 5, times)
        return allocated()

    # The engine's caches start afresh every 2,048 runs, so both marks find them equally full.
    before, after = runs(2 * 2048), runs(5 * 2048)
    return after - before


def sleeping_runs(client):
    def put_to_sleep(times):
        in_parallel(lambda: client.start(sleeper), times)
        last = client.start(sleeper)
        while last.describe().wait_kind != "timer":
            time.sleep(0.05)
        return {"workflow": cpu_per_workflow(client), **mark()}

    few, many = put_to_sleep(TENTH // 10), put_to_sleep(TENTH - TENTH // 10)
    time.sleep(1)
    began = time.process_time()
    time.sleep(10)
    return {"few": few, "many": many, "idle": (time.process_time() - began) / 10}


if __name__ == "__main__":
    scenario, url = sys.argv[1:]
    with Client(url) as client, Worker(client, workflows=[count, sleeper], activities=[add_one]):
        print(json.dumps(globals()[scenario](client)))
