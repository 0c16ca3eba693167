"""After `kill -9`, another worker resumes, and only the step in flight runs again."""

import subprocess
import sys
import time

from durable_fast import Client
from tests.support.servers import eventually

WORKER = """
import sys, time
from durable_fast import Client, Worker, activity, workflow

url, log, hang_at = sys.argv[1:]

@activity
def step(number):
    with open(log, "a") as file:
        print(number, time.time(), file=file)
    if str(number) == hang_at:
        time.sleep(600)
    return number

@workflow
def five(ctx):
    return [ctx.activity(step, number) for number in range(5)]

Worker(Client(url), workflows=[five], activities=[step]).run()
"""


def test_a_killed_workers_run_resumes_within_15_seconds(tmp_path):
    url, log = f"sqlite:///{tmp_path}/app.db", tmp_path / "log"
    log.touch()
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, url, log, "2"])]
    try:
        with Client(url) as client:
            handle = client.start("five")
            eventually(lambda: len(log.read_text().splitlines()) == 3, timeout=60)
            workers[0].kill()
            killed = time.time()
            workers.append(subprocess.Popen([sys.executable, "-c", WORKER, url, log, "never"]))
            assert handle.result(timeout=60) == [0, 1, 2, 3, 4]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    steps, times = zip(*map(str.split, log.read_text().splitlines()), strict=True)
    assert steps == ("0", "1", "2", "2", "3", "4")
    print(f"\nresumed after {float(times[3]) - killed:.1f} s")
    assert float(times[3]) - killed < 15
