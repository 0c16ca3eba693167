import json

import pytest

from tests.support.programs import clean_environment, python_running, run_python

SHOP = """
from dataclasses import dataclass

from durable_fast import *
from durable_fast.errors import ApplicationError


@dataclass
class Order:
    item: str
    count: int


class Warehouse:
    def __init__(self, name):
        self.name = name

    @activity(retry=Retry(max_attempts=3, initial_interval=0))
    def reserve(self, order: Order) -> str:
        if current_activity().attempt == 1:
            raise ConnectionError("the line is busy")
        return f"{order.count} {order.item} in {self.name}"


warehouse = Warehouse("Leeds")


@activity
def ship(text: str) -> bytes:
    return text.encode()[:2]


@workflow
def echo(ctx, *values):
    return list(values)


@workflow
def fail(ctx, text: str):
    raise ApplicationError(text, type="OutOfStock")


@workflow
class Purchase:
    by = None
    note = ""

    def run(self, ctx, order: Order):
        reserved = ctx.activity(warehouse.reserve, order)
        ctx.wait_condition(lambda: self.by is not None, key="approval")
        ctx.activity(ship, reserved)
        return {"reserved": reserved, "by": self.by}

    @signal
    def approve(self, by: str):
        self.by = by

    @update
    def annotate(self, note: str) -> int:
        self.note = note
        return len(note)

    @query
    def current_note(self) -> str:
        return self.note
"""


class Project:
    """A folder with the module `shop`, in which the command runs on one SQLite file."""

    def __init__(self, path):
        self.path = path
        self.url = f"sqlite:///{path / 'app.db'}"
        self.env = clean_environment(DURABLE_FAST_URL=self.url)
        (path / "shop.py").write_text(SHOP)

    def run(self, *args, **options):
        # -P, as the installed script does not have the current folder on its path either.
        return run_python("-P", "-m", "durable_fast", *args, cwd=self.path, env=self.env, **options)

    def json(self, *args, **options):
        return json.loads(self.run(*args, "--json", **options).stdout)

    def running(self, *args):
        return python_running("-P", "-m", "durable_fast", *args, cwd=self.path, env=self.env)

    def rewrite(self, name, old, new):
        assert old in SHOP
        (self.path / f"{name}.py").write_text(SHOP.replace(old, new))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def working(tmp_path_factory):
    """A project whose worker is running."""
    project = Project(tmp_path_factory.mktemp("working"))
    with project.running("worker", "shop", "--concurrency", "2"):
        project.run("start", "echo", "--wait")
        yield project
