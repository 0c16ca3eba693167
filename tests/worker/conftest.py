import pytest

from durable_fast import Client, Worker, workflow


@pytest.fixture
def worker_for():
    """Makes a worker for a transport, with `function` as its workflow `main`."""
    workers = []

    def make(transport, function, **options):
        declare = workflow(name="main", signals=["go"], updates=["set"])
        client = Client(transport=transport)
        workers.append(Worker(client, workflows=[declare(function)], **options))
        return workers[-1]

    yield make
    for worker in workers:
        worker.stop()
