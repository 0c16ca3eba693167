"""What `worker` and `durable_worker` find in a module."""

import functools
import types
from dataclasses import dataclass

from durable_fast import Client, activity, workflow
from durable_fast._worker.discovery import discover, worker_for


@dataclass
class Payments:
    gateway: str

    @activity
    def charge(self):
        return self.gateway

    @staticmethod
    @activity
    def fee():
        return 1

    @classmethod
    @activity
    def currency(cls):
        return cls.__name__


class Mail:
    @activity
    def send(self):
        return "sent"


@functools.cache
@activity
def cached():
    return "cached"


@workflow
class Checkout:
    def run(self, ctx):
        names = "Payments.charge", "Payments.fee", "Payments.currency", "cached"
        return [ctx.activity(name) for name in names]


class NotAWorkflow(Checkout):
    pass


class Proxy:
    def __getattribute__(self, name):
        raise RuntimeError("working outside of a request")


def test_objects_give_their_methods_and_each_definition_counts_once(caplog):
    module, payments = types.ModuleType("app"), Payments("visa")
    things = Payments, payments, payments.charge, Mail, cached, Checkout, NotAWorkflow, Proxy()
    vars(module).update({f"thing{at}": thing for at, thing in enumerate(things)})
    found = discover([module, module])
    assert found.workflows == [Checkout]
    with Client("memory://") as client, worker_for(client, found, "default", None, None):
        assert client.execute(Checkout, timeout=60) == ["visa", 1, "Payments", "cached"]
    assert "Mail.send will not run" in caplog.text and "charge will not" not in caplog.text
