"""A pytest plugin that starts one real Temporal dev server on loopback."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.servers import eventually, free_port, missing

_LOCAL_BIN = Path(__file__).resolve().parents[2] / ".servers" / "bin"

# The server's defaults protect a large cluster: they batch timers by the second, allow one
# continue-as-new a second, and spread a queue over partitions that one poller seldom visits.
_SETTINGS = {
    "frontend.enableCancelWorkerPollsOnShutdown": "true",
    "history.workflowIdReuseMinimalInterval": '"0s"',
    "history.timerProcessorMaxTimeShift": '"50ms"',
    "matching.numTaskqueueReadPartitions": "1",
    "matching.numTaskqueueWritePartitions": "1",
    "system.enableActivityEagerExecution": "true",
}


def temporal_program():
    """The path of the `temporal` CLI."""
    path = os.pathsep.join([os.environ.get("PATH", ""), str(_LOCAL_BIN)])
    return shutil.which("temporal", path=path) or missing(
        "the temporal CLI is not installed:"
        " micromamba create -p .servers -c conda-forge temporalio-cli"
    )


@contextmanager
def dev_server(folder, *options, port=None):
    """Run a server that logs into `folder`, and give its `host:port`."""
    port = port or free_port()
    address = f"127.0.0.1:{port}"
    program = [temporal_program(), "--disable-config-file", "--disable-config-env"]
    command = [*program, "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
    command += ["--port", str(port), *options]
    for setting in _SETTINGS.items():
        command += ["--dynamic-config-value", "=".join(setting)]
    log = folder / "temporal.log"
    with log.open("wb") as output:
        server = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)

    def serving():
        assert server.poll() is None, log.read_text()
        return f":{port}\n" in log.read_text()

    try:
        eventually(serving, timeout=90)
        yield address
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def temporal_url(tmp_path_factory):
    pytest.importorskip("temporalio")
    with dev_server(tmp_path_factory.mktemp("temporal")) as address:
        yield f"temporal://{address}"
