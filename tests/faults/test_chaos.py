"""Every run comes out right while workers, the wire and the database fail.

The long form: `DURABLE_FAST_CHAOS=long pytest -s tests/faults/test_chaos.py`.
`DURABLE_FAST_CHAOS_SEED` picks other faults at other times.
"""

import dataclasses
import os

import pytest

from tests.support.chaos import Chaos, Plan
from tests.support.serve import Server

LONG = os.environ.get("DURABLE_FAST_CHAOS") == "long"
SEED = int(os.environ.get("DURABLE_FAST_CHAOS_SEED", "1"))
PLAN = (
    Plan(parents=200, workers=8, seconds=90, kills=30, freezes=6, restarts=5, wire_fault_rate=0.02)
    if LONG
    else Plan(
        parents=24, workers=3, seconds=4, kills=2, freezes=1, restarts=1, wire_fault_rate=0.02
    )
)

pytestmark = pytest.mark.timeout(900 if LONG else 240)


def survive(url, folder, restart=None, **changes):
    figures = Chaos(url, folder, dataclasses.replace(PLAN, **changes), SEED, restart).run()
    print(f"\nseed {SEED}:", figures)
    assert figures["kill"] == PLAN.kills
    return figures


def test_sqlite(tmp_path):
    survive(f"sqlite:///{tmp_path}/chaos.db", tmp_path, parents=200, workers=8)


def test_postgresql(tmp_path, postgres, postgres_url):
    assert survive(postgres_url, tmp_path, postgres.restart)["restart"]


def test_serve(tmp_path):
    pytest.importorskip("uvicorn")
    with Server(tmp_path) as server:
        assert survive(server.url, tmp_path, server.restart)["restart"]


def test_worker_kills_on_temporal(tmp_path, temporal_url):
    survive(temporal_url, tmp_path, freezes=0, wire_fault_rate=0)
