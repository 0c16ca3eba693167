"""Asserting that a backend refuses."""

import contextlib

import pytest

from durable_fast.errors import ServerError


@contextlib.contextmanager
def refused(status, reason, match=None):
    with pytest.raises(ServerError, match=match) as caught:
        yield caught
    assert (caught.value.status, caught.value.reason) == (status, reason)
