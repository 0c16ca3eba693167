"""Activities and children that many tests need."""

import threading

from durable_fast import activity, workflow
from durable_fast.errors import ApplicationError


@activity
def echo(value):
    return value


@activity
def boom(message):
    raise ApplicationError(message, type="PaymentDeclined", details={"code": 51})


@workflow
def echo_child(ctx, value):
    return ctx.activity(echo, value)


class Gate:
    """An activity, named `gate`, that returns its argument once the test opens it."""

    def __init__(self):
        self.entered = []
        self._events = {}

    def _event(self, name):
        return self._events.setdefault(name, threading.Event())

    def open(self, *names):
        for name in names:
            self._event(name).set()

    @activity(name="gate")
    def wait(self, name):
        self.entered.append(name)
        assert self._event(name).wait(60)
        if name.startswith("bad"):
            raise ValueError(name)
        return name
