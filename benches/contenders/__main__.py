"""Reads `steps callers workflows` a line at a time, runs them, and prints the seconds it took."""

import contextlib
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor


def add_one(number):
    return number + 1


@contextlib.contextmanager
def durable_fast(url):
    from durable_fast import Client, Worker, activity, workflow

    step = activity(add_one)

    @workflow
    def count(ctx, steps):
        total = 0
        for _ in range(steps):
            total = ctx.activity(step, total)
        return total

    with Client(url) as client, Worker(client, workflows=[count], activities=[step]):
        yield lambda steps: client.execute(count, steps)


@contextlib.contextmanager
def dbos(url):
    from dbos import DBOS

    if url.startswith("sqlite"):
        # DBOS leaves both settings to the file and the library.
        with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            assert connection.execute("PRAGMA journal_mode=WAL").fetchone() == ("wal",)
            assert connection.execute("PRAGMA synchronous").fetchone() == (2,), "not FULL"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    step = DBOS.step()(add_one)

    @DBOS.workflow()
    def count(steps):
        total = 0
        for _ in range(steps):
            total = step(total)
        return total

    DBOS.launch()
    try:
        yield count  # A direct call, which is its fastest way to run a workflow.
    finally:
        DBOS.destroy()


def measure(execute, steps, callers, workflows):
    def call():
        for _ in range(workflows // callers):
            assert execute(steps) == steps

    with ThreadPoolExecutor(callers) as pool:
        began = time.perf_counter()
        for caller in [pool.submit(call) for _ in range(callers)]:
            caller.result()
        return time.perf_counter() - began


if __name__ == "__main__":
    with {"durable_fast": durable_fast, "dbos": dbos}[sys.argv[1]](sys.argv[2]) as execute:
        for line in sys.stdin:
            print(measure(execute, *map(int, line.split())), flush=True)
