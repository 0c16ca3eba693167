"""Whole workflows, from the call to the checked result, beside DBOS on the same kind of database.

On SQLite both use WAL and `synchronous=FULL`; on PostgreSQL both use one server, as it comes.
"""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.postgres import running_postgres

pytest.importorskip("dbos")

PASSES = 5
CASES = {
    "3 steps, one at a time": (3, 1, 160),
    "3 steps, 8 callers": (3, 8, 320),
    "200 steps": (200, 1, 2),
}


@contextlib.contextmanager
def contender(name, url):
    command = [sys.executable, "-m", "benches.contenders", name, url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], text=True, **pipes) as process:

        def seconds(*case):
            print(*case, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        seconds(3, 8, 48)  # Connections, caches and threads.
        yield seconds
    assert process.returncode == 0


def race(report, database, our_url, their_url, targets):
    with contender("durable_fast", our_url) as ours, contender("dbos", their_url) as peer:
        for (name, case), target in zip(CASES.items(), targets, strict=True):
            steps, _, count = case
            passes = [(ours(*case) / count, peer(*case) / count) for _ in range(PASSES)]
            rates = steps < 100
            our_figures, their_figures = (
                [1 / each if rates else each for each in side] for side in zip(*passes, strict=True)
            )
            report.compare(
                f"{database}, {name}",
                ours=our_figures,
                peer=their_figures,
                unit="/s" if rates else "s",
                against="DBOS",
                target=target,
            )


def test_sqlite(report, tmp_path):
    urls = f"sqlite:///{tmp_path}/ours.db", f"sqlite:///{tmp_path}/dbos.db"
    race(report, "SQLite", *urls, targets=(2, 4, 2))


def test_postgresql(report):
    with running_postgres() as server:
        race(report, "PostgreSQL", server.url, server.url, targets=(None, 1, None))
