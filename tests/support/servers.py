"""Helpers for tests that start real servers and processes."""

import os
import socket
import time

import pytest


def missing(how_to_get_it):
    """Skip for lack of a server, except where every backend must run."""
    if os.environ.get("DURABLE_FAST_REQUIRE_SERVERS") == "1":
        pytest.fail(how_to_get_it)
    pytest.skip(how_to_get_it)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, timeout=30):
    """The first true value of `check()`."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {check}"
        time.sleep(0.01)
    return value
