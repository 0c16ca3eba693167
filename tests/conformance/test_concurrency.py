import datetime
import time

import pytest

from durable_fast import activity, current_activity, workflow
from durable_fast.errors import (
    ActivityCancelled,
    ActivityFailed,
    DeadlineExceeded,
    WorkflowCancelled,
)
from tests.support.activities import Gate, boom, echo, echo_child
from tests.support.app import events
from tests.support.servers import eventually

DAY = 86_400


def test_a_nested_mixed_group_keeps_its_shape(app):
    @workflow
    def mixed(ctx):
        assert ctx.all([]) == []
        first, (child, timer), last = ctx.parallel(
            (
                lambda: ctx.activity(echo, "a").upper(),
                [ctx.defer_child_workflow(echo_child, "b"), lambda: ctx.sleep(0)],
                ctx.defer_activity(echo, "c"),
            )
        )
        return [first, child, timer, last]

    app.serve(mixed, echo_child, echo)
    handle = app.start(mixed)
    assert handle.result(60) == ["A", "b", None, "c"]
    (timer,) = events(handle, "TimerScheduled")
    path = [it["parallel_group_id"] for it in timer["payload"]["parallel_group_path"]]
    assert path == ["parallel-calls:1:4", "parallel-calls:2:2"]


def test_a_group_fails_fast_and_its_siblings_go_on(app):
    gate = Gate()

    @workflow
    def fan_out(ctx):
        try:
            ctx.all([ctx.defer_activity("gate", name) for name in ("bad-1", "ok", "bad-2")])
        except ActivityFailed as failure:
            return [failure.message, ctx.activity("gate", "after")]

    app.serve(fan_out, gate.wait)
    handle = app.start(fan_out)
    gate.open("bad-2")
    eventually(lambda: "after" in gate.entered)
    gate.open("bad-1", "ok")
    eventually(lambda: len(events(handle, "ActivityFailed")) == 2)
    gate.open("after")
    assert handle.result(60) == ["bad-2", "after"]


def test_a_closure_may_catch_its_own_failure(app):
    gate = Gate()

    @workflow
    def tolerant(ctx):
        def attempt():
            try:
                return ctx.activity(boom, "no")
            except ActivityFailed:
                return "fallback"

        return ctx.all([attempt, ctx.defer_activity("gate", "slow")])

    app.serve(tolerant, boom, gate.wait)
    handle = app.start(tolerant)
    eventually(lambda: events(handle, "ActivityFailed"))
    gate.open("slow")
    assert handle.result(60) == ["fallback", "slow"]


def test_races_follow_history_and_losers_keep_running(app):
    gate = Gate()

    @workflow
    def races(ctx):
        left = [ctx.defer_activity("gate", name) for name in "abc"]
        order = []
        while left:
            winner = ctx.first(left)
            left.remove(winner)
            order.append(ctx.activity(echo, winner.result()))
        return [order, ctx.race([ctx.defer_timer(DAY), lambda: ctx.activity(echo, "work")])]

    app.serve(races, gate.wait, echo)
    handle = app.start(races)
    for count, name in enumerate("cab", 1):
        gate.open(name)
        eventually(lambda count=count: len(events(handle, "ActivityCompleted")) >= 2 * count)
    assert handle.result(60) == [["c", "a", "b"], "work"]
    assert sorted(gate.entered) == ["a", "b", "c"]


def test_some_takes_the_first_successes(app):
    @workflow
    def quorum(ctx):
        def members():
            return [
                ctx.defer_activity(boom, "down"),
                ctx.defer_activity(echo, "x"),
                ctx.defer_timer(DAY),
                lambda: ctx.activity(echo, "y"),
            ]

        with pytest.raises(ActivityFailed, match="down"):
            ctx.some(4, members())
        return sorted(ctx.some(2, members()).items())

    app.serve(quorum, echo, boom)
    assert app.run(quorum) == [[1, "x"], [3, "y"]]


def test_branches_and_map(app):
    @workflow
    def pipeline(ctx):
        running, most = 0, 0

        def item(number):
            nonlocal running, most
            running += 1
            most = max(most, running)
            doubled = ctx.activity(echo, number) + ctx.activity(echo, number)
            running -= 1
            return doubled

        side = ctx.spawn(lambda word: ctx.activity(echo, word) + ctx.activity(echo, "!"), "hi")
        return [ctx.map(item, range(12), limit=4), most, side.result()]

    app.serve(pipeline, echo)
    assert app.run(pipeline) == [list(range(0, 24, 2)), 4, "hi!"]


def test_timers_and_deadlines(app):
    gate = Gate()

    @workflow
    def patient(ctx):
        began = ctx.now()
        slow = ctx.defer_activity("gate", "slow")
        with pytest.raises(DeadlineExceeded):
            slow.result(timeout=1)
        assert not slow.done
        ctx.all([lambda: ctx.sleep(1), lambda: ctx.sleep_until(began + datetime.timedelta(0, 2))])
        waited = (ctx.now() - began).total_seconds()
        ctx.activity("gate", "ready")
        return [slow.result(timeout=DAY), waited]

    app.serve(patient, gate.wait)
    handle = app.start(patient)
    eventually(lambda: "ready" in gate.entered)
    gate.open("ready", "slow")
    value, waited = handle.result(60)
    assert value == "slow"
    assert waited >= 2


def test_a_cancelled_operation_is_ignored_and_its_work_stops(app):
    states = []

    @activity
    def loop():
        states.append("running")
        try:
            while True:
                current_activity().heartbeat()
                time.sleep(0.02)
        except ActivityCancelled:
            states.append("stopped")

    @workflow(signals=["go"])
    def fickle(ctx):
        work = ctx.defer_activity(loop).start()
        ctx.defer_timer(DAY).start().cancel()
        ctx.wait_condition(lambda: ctx.signals("go"))
        work.cancel()
        with pytest.raises(WorkflowCancelled):
            work.result()
        ctx.wait_condition(lambda: len(ctx.signals("go")) == 2)
        return work.done

    app.serve(fickle, loop)
    handle = app.start(fickle)
    eventually(lambda: states)
    handle.signal("go")
    if app.backend != "bare":  # The bare protocol has no command that stops a step.
        eventually(lambda: "stopped" in states)
    handle.signal("go")
    assert handle.result(60) is True


def test_more_commands_than_one_batch_holds(app):
    @workflow
    def many(ctx):
        numbers = [ctx.side_effect(lambda n=n: n) for n in range(1100)]
        return ctx.activity(echo, sum(numbers))

    app.serve(many, echo)
    handle = app.start(many)
    assert handle.result(60) == sum(range(1100))
    assert len(events(handle, "SideEffectRecorded")) == 1100
