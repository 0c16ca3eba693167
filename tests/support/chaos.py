"""Runs parents and children on worker processes while things break, then checks every history."""

import dataclasses
import os
import random
import signal
import subprocess
import sys
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from durable_fast import Client
from durable_fast.codec import decode
from durable_fast.errors import ServerError, TransportError
from tests.support.chaos_worker import CHILDREN, Parent, Unreliable
from tests.support.servers import eventually

FREEZE_SECONDS = 12
"""Longer than a lease."""
WORDS = ["first", "second", "last"]
SETTLING = {
    "ActivityCompleted",
    "ActivityFailed",
    "ActivityTimedOut",
    "TimerFired",
    "ChildRunCompleted",
    "ChildRunFailed",
}


@dataclasses.dataclass
class Plan:
    parents: int
    workers: int
    seconds: float
    """For how long workflows are started and faults happen."""
    kills: int
    freezes: int
    restarts: int
    wire_fault_rate: float


class Chaos:
    def __init__(self, url, folder, plan, seed, restart=None):
        self._url, self._folder, self._plan, self._restart = url, folder, plan, restart
        self._random = random.Random(seed)
        self._queue = f"chaos-{uuid.uuid4().hex[:8]}"
        self._workers, self._frozen = [], {}
        self.faults = Counter()

    def run(self):
        """The figures of a run that came out right."""
        plan = self._plan
        transport = Unreliable(self._url, self._random.random(), plan.wire_fault_rate, self._folder)
        with Client(transport=transport) as client, ThreadPoolExecutor(1) as pool:
            try:
                self._workers = [self._spawn() for _ in range(plan.workers)]
                self._feed(client, [0])
                eventually((self._folder / "executions").exists, timeout=90)
                began = time.monotonic()
                feeding = pool.submit(self._feed, client, range(1, plan.parents))
                self._disturb(began)
                feeding.result()
                calm = time.monotonic()
                results = [self._result(client, number) for number in range(plan.parents)]
                ended = time.monotonic()
                assert [worker.poll() for worker in self._workers] == [None] * plan.workers
            finally:
                for worker in self._workers:
                    worker.kill()
                    worker.wait()
            steps = sum(self._check(client, *each) for each in enumerate(results))
        log = (self._folder / "workers.log").read_text()
        assert "database is locked" not in log
        assert " ERROR " not in log
        self.faults.update(self._lines("wire"))
        return {
            "runs": plan.parents * (1 + CHILDREN),
            "steps": steps,
            **self.faults,
            "activities run again": len(self._lines("executions")) - plan.parents * CHILDREN * 2,
            "late answers refused": log.count(" Dropped "),
            "seconds": round(ended - began),
            "seconds after the last fault": round(ended - calm),
        }

    def _lines(self, name):
        path = self._folder / name
        return path.read_text().splitlines() if path.exists() else []

    def _spawn(self):
        arguments = [self._url, self._queue, self._random.random(), self._plan.wire_fault_rate]
        with open(self._folder / "workers.log", "a") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "tests.support.chaos_worker", *map(str, arguments)],
                cwd=Path(__file__).parents[2],
                env={**os.environ, "CHAOS_FOLDER": str(self._folder)},
                stderr=log,
            )

    def _id(self, number):
        return f"{self._queue}-{number}"

    def _feed(self, client, numbers):
        """Start and signal each workflow, asking again until the backend acknowledges."""
        began = time.monotonic()
        for number in numbers:
            pace = self._plan.seconds * number / self._plan.parents
            time.sleep(max(began + pace - time.monotonic(), 0))
            options = {"id": self._id(number), "task_queue": self._queue}
            handle = _insist(client.start, Parent, number, if_exists="use_existing", **options)
            for word in WORDS:
                _insist(handle.signal, Parent.hear, word, request_id=word)

    def _disturb(self, began):
        plan = self._plan
        kinds = ["kill"] * plan.kills + ["restart"] * (plan.restarts if self._restart else 0)
        faults = [(self._random.uniform(0, plan.seconds), kind) for kind in kinds]
        for _ in range(plan.freezes):
            at = self._random.uniform(0, max(plan.seconds - FREEZE_SECONDS, 1))
            faults += [(at, "freeze"), (at + FREEZE_SECONDS, "thaw")]
        for at, kind in [*sorted(faults), (plan.seconds, None)]:
            time.sleep(max(began + at - time.monotonic(), 0))
            if kind is not None:
                getattr(self, f"_{kind}")()
                self.faults[kind] += 1
        del self.faults["thaw"]
        (self._folder / "calm").touch()

    def _victim(self):
        """A worker that has lately begun an activity, if there is one."""
        awake = [worker for worker in self._workers if worker not in self._frozen]
        lately = {int(line.split()[1]) for line in self._lines("executions")[-4:]}
        return self._random.choice([each for each in awake if each.pid in lately] or awake)

    def _kill(self):
        victim = self._victim()
        assert victim.poll() is None, "a worker ended by itself"
        victim.kill()
        victim.wait()
        self._workers[self._workers.index(victim)] = self._spawn()

    def _freeze(self):
        victim = self._victim()
        victim.send_signal(signal.SIGSTOP)
        self._frozen[victim] = None

    def _thaw(self):
        longest = next(iter(self._frozen))
        del self._frozen[longest]
        longest.send_signal(signal.SIGCONT)

    def _result(self, client, number):
        handle = client.handle(self._id(number))
        try:
            return handle.result(timeout=90)
        except TimeoutError:
            raise AssertionError(f"it never finished: {handle.describe()}") from None

    def _check(self, client, number, result):
        """Check a parent and its children, and count their steps."""
        expected = [2 * each + 1 for each in range(number * CHILDREN, (number + 1) * CHILDREN)]
        assert [each["value"] for each in result["children"]] == expected
        assert result["heard"] == WORDS
        outcomes = _outcomes(client.handle(self._id(number)))
        assert len(outcomes) == CHILDREN + 1
        for each in result["children"]:
            first, _, second = _outcomes(client.handle(each["id"]))
            # The code went on with the recorded execution, whichever others there were.
            assert [decode(step["result"])[1] for step in (first, second)] == each["marks"]
        return len(outcomes) + 3 * CHILDREN


def _outcomes(handle):
    events = list(handle.history())
    settled = [event["payload"] for event in events if event["event_type"] in SETTLING]
    steps = [payload["sequence"] for payload in settled]
    assert len(steps) == len(set(steps)), events
    return settled


def _insist(request, *args, **options):
    deadline = time.monotonic() + 90
    while True:
        try:
            return request(*args, **options)
        except (TransportError, ServerError) as error:
            if getattr(error, "status", 503) != 503 or time.monotonic() > deadline:
                raise
            time.sleep(0.1)
