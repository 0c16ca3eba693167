import uuid

import pytest

from durable_fast import Client


@pytest.fixture
def id():
    """A workflow id that no other test has used on the shared server."""
    return f"w-{uuid.uuid4().hex}"


@pytest.fixture(params=["memory", "http"])
def backend(request, id):
    """The options of a client for an empty namespace."""
    if request.param == "memory":
        return {"url": "memory://"}
    url = request.getfixturevalue("serve_url")
    with Client(url) as client:
        return {"url": url, "namespace": client.namespaces.create(id).name}
