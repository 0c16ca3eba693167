"""Worker CPU per workflow on one Temporal server, beside temporalio's own worker.

The peer runs as it comes, and at its cheapest: without its sandbox. Its activity is `async`,
which spares it a thread; ours is a plain function. One client, in this process, drives all three.
"""

import contextlib
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from durable_fast import Client
from tests.support.temporal import dev_server

pytest.importorskip("temporalio")

PASSES = 5
CASES = {
    "3 steps, one at a time": (3, 1, 16),
    "3 steps, 8 callers": (3, 8, 32),
    "50 steps": (50, 1, 1),
}


@contextlib.contextmanager
def worker(client, address, module, *options):
    queue = uuid.uuid4().hex
    command = [sys.executable, "-m", f"benches.temporal_workers.{module}", address, queue, *options]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], text=True, **pipes) as process:

        def cpu_so_far():
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        def cpu_per_workflow(steps, callers, count):
            before = cpu_so_far()
            with ThreadPoolExecutor(callers) as pool:
                runs = pool.map(
                    lambda _: client.execute("Steps", steps, task_queue=queue), range(count)
                )
                assert list(runs) == [steps] * count
            return (cpu_so_far() - before) / count

        cpu_per_workflow(3, 8, 24)  # Connections, caches and threads.
        yield cpu_per_workflow
    assert process.returncode == 0


def test_worker_cpu(report, tmp_path):
    with (
        dev_server(tmp_path) as address,
        Client(f"temporal://{address}") as client,
        worker(client, address, "ours") as ours,
        worker(client, address, "theirs", "sandbox") as usual,
        worker(client, address, "theirs", "none") as cheapest,
    ):
        for name, case in CASES.items():
            passes = [[side(*case) for side in (ours, usual, cheapest)] for _ in range(PASSES)]
            our_cpu, *peers = map(list, zip(*passes, strict=True))
            for against, peer in zip(("temporalio", "temporalio, no sandbox"), peers, strict=True):
                report.compare(
                    f"{name}, worker CPU", ours=our_cpu, peer=peer, against=against, target=1
                )
