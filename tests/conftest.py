import pytest

pytest_plugins = [
    "tests.support.postgres",
    "tests.support.serve",
    "tests.support.temporal",
]


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    """Each database of the embedded engine."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'engine.db'}"
    return request.getfixturevalue("postgres_url")
