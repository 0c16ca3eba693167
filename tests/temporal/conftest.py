import json
import subprocess
import uuid

import pytest

from durable_fast import Client, Worker
from tests.support.temporal import temporal_program


@pytest.fixture
def queue():
    return f"queue-{uuid.uuid4().hex}"


@pytest.fixture
def client(temporal_url):
    with Client(temporal_url) as client:
        yield client


@pytest.fixture
def work(client, queue):
    """Gives a worker on the test's queue."""
    return lambda workflows=(), activities=(), **options: Worker(
        client, queue, workflows=workflows, activities=activities, **options
    )


@pytest.fixture
def address(temporal_url):
    return temporal_url.removeprefix("temporal://")


@pytest.fixture
def cli(address):
    """Runs the `temporal` program, and gives its JSON output."""

    def run(*arguments):
        command = [temporal_program(), "--disable-config-file", "--disable-config-env"]
        command += [*arguments, "--address", address, "--output", "json"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if done.stdout.startswith(("{", "[")) else done.stdout

    return run
