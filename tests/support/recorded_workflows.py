"""The workflows of the recordings, written from their descriptions."""

import contextlib

from durable_fast import Retry, workflow
from durable_fast.errors import (
    ActivityFailed,
    ChildWorkflowFailed,
    ServiceOperationFailed,
)

MAIN = {}
"""By the name of the recording."""


def recorded(*names):
    def register(function):
        declare = workflow(name="main", signals=["approve", "finish", "item"], updates=["set"])
        MAIN.update(dict.fromkeys(names, declare(function)))
        return function

    return register


def echoes(ctx, *values):
    return [ctx.defer_activity("echo", value) for value in values]


def handle_set(ctx):
    values = []

    def set_value(value):
        values.append([value])
        if value < 0:
            raise ValueError("negative")
        return 2 * value

    ctx.on_update("set", set_value)
    return values


def caught(call):
    try:
        return call()
    except (ActivityFailed, ChildWorkflowFailed) as failure:
        return f"caught: {failure.message}"


def approval(ctx, timeout=None):
    if not ctx.wait_condition(lambda: ctx.signals("approve"), key="approved", timeout=timeout):
        return "timed out"
    return ctx.activity("echo", ctx.signals("approve")[0][0])


for _names, _function in {
    "single_activity": lambda ctx, name: ctx.activity("greet", name),
    "no_steps": lambda ctx, value: value,
    "heartbeat": lambda ctx: ctx.activity("beat", 2, heartbeat_timeout=10),
    "retry_then_success": lambda ctx: ctx.activity("flaky", 3, retry=Retry()),
    "activity_failure_uncaught py_activity_failure": lambda ctx: ctx.activity(
        "boom", "card declined"
    ),
    "activity_failure_caught": lambda ctx: ctx.activity(
        "echo", caught(lambda: ctx.activity("boom", "card declined"))
    ),
    "activity_timeout": lambda ctx: caught(lambda: ctx.activity("echo", "slow")),
    "activity_schedule_to_start_timeout": lambda ctx: caught(lambda: ctx.activity("echo", "x")),
    "all_flat py_fan_out stock_all_flat": lambda ctx: ctx.all(echoes(ctx, "a", "b", "c")),
    "all_fail_fast_uncaught": lambda ctx: ctx.all(
        [*echoes(ctx, "a"), ctx.defer_activity("boom", "first")]
    ),
    "child_success": lambda ctx: ctx.child_workflow("child", "Ada"),
    "child_failure": lambda ctx: caught(lambda: ctx.child_workflow("bad-child")),
    "raw_child_done_while_signal_task_leased": lambda ctx: ctx.child_workflow("child", "k"),
    "cancel_while_task_leased": lambda ctx: ctx.activity("echo", "a"),
    "nondeterminism_blocked": lambda ctx: ctx.activity("echo", "a"),
    "signal_lost_at_completion": lambda ctx: len(ctx.signals("item")),
    "signal_undeclared signal_while_task_leased php_signal_before_wait": lambda ctx: approval(ctx),
    "signal_wait_timeout": lambda ctx: approval(ctx, 1),
    "signal_wait_reopened_timeout": lambda ctx: approval(ctx, 3),
}.items():
    recorded(*_names.split())(_function)


@recorded("signal_wait_reopened", "signal_wait_satisfied", "py_signal_before_wait")
@recorded("py_signal_update_query", "py_signal_wait_reopened", "py_signal_while_task_leased")
def timed_approval(ctx):
    handle_set(ctx)
    return approval(ctx, 300)


@recorded("py_signal_while_activity_pending", "pyaug_signal_while_activity_pending")
@recorded("php_signal_while_activity_pending", "raw_signal_while_activity_pending")
def activity_then_approval(ctx):
    ctx.activity("echo", "first")
    return approval(ctx, 300)


@recorded("sequence")
def sequence(ctx, total):
    for step in (1, 2, 3):
        total = ctx.activity("add", total, step)
    return total


@recorded("timer")
def timer(ctx):
    ctx.sleep(1)
    ctx.sleep(0)
    return "awake"


@recorded("all_fail_fast")
def fail_fast(ctx):
    members = [*echoes(ctx, "a"), *(ctx.defer_activity("boom", it) for it in ("first", "second"))]
    return ctx.activity("echo", caught(lambda: ctx.all(members)))


@recorded("all_nested_mixed")
def nested(ctx):
    ctx.activity("echo", "first")
    inner = [lambda: ctx.child_workflow("child", "Ada"), lambda: ctx.sleep(1)]
    return ctx.all([lambda: ctx.activity("echo", "profile"), lambda: ctx.all(inner)])


@recorded("cancel", "terminate")
def with_cleanup(ctx):
    try:
        ctx.all([*echoes(ctx, "a"), ctx.defer_timer(60)])
    finally:
        ctx.activity("echo", "cleanup")


@recorded("continue_as_new")
def counting(ctx, number):
    ctx.activity("echo", number)
    return ctx.continue_as_new(number + 1) if number < 2 else number


@recorded("continue_as_new_signal")
def continuing(ctx, number):
    if number == 0:
        ctx.continue_as_new(1)
    ctx.activity("echo", "a")
    return ctx.signals("item")


@recorded("saga")
def trip(ctx):
    with ctx.saga() as saga:
        for booking in ("flight", "hotel"):
            ctx.activity("echo", booking)
            saga.add_compensation("echo", f"cancel {booking}")
        ctx.activity("boom", "charge failed")


@recorded("search_attributes")
def labelled(ctx):
    ctx.upsert_search_attributes({"stage": "started", "count": 1})
    ctx.activity("echo", "a")
    ctx.upsert_search_attributes({"stage": "done"})
    return "ok"


@recorded("side_effect")
def lucky(ctx):
    number = ctx.side_effect(lambda: 7199)
    return [number, ctx.activity("echo", number)]


@recorded("version_marker")
def versioned(ctx):
    return ctx.activity("echo", [ctx.get_version("change-a", -1, 2), ctx.patched("change-b")])


@recorded("signal_no_contract")
def two_items(ctx):
    ctx.activity("echo", "first")
    ctx.wait_condition(lambda: len(ctx.signals("item")) == 2, key="two")
    return ctx.signals("item")


@recorded("query", "update_wait_completed")
def until_finished(ctx):
    handle_set(ctx)
    ctx.wait_condition(lambda: ctx.signals("finish"), key="finish")
    return "done"


@recorded("update")
def updates_seen(ctx):
    values = handle_set(ctx)
    ctx.wait_condition(lambda: ctx.signals("finish"), key="finish")
    return values


@recorded("update_while_activity_pending")
def update_then_group(ctx):
    handle_set(ctx)
    ctx.activity("echo", "first")
    return ctx.all(echoes(ctx, "a", "b", "c"))


@recorded("php_update_satisfies_wait", "py_update_satisfies_wait", "raw_update_behind_signal")
def until_set(ctx):
    values = handle_set(ctx)
    ctx.wait_condition(lambda: values, key="set")
    return "done"


@recorded("raw_commands_then_update")
def set_then_steps(ctx):
    values = handle_set(ctx)
    ctx.wait_condition(lambda: values)
    ctx.activity("echo", "after")
    return ctx.activity("echo", "last")


@recorded("php_group_after_reopened_wait")
def approval_then_group(ctx):
    ctx.wait_condition(lambda: ctx.signals("approve"), key="approved")
    return ctx.all(echoes(ctx, "a", "b", "c"))


@recorded("php_signals_nondeterminism", "raw_signal_races_branch")
def branching(ctx):
    if ctx.signals("approve"):
        return ctx.activity("greet", "approved")
    return ctx.activity("echo", "unapproved")


@recorded("raw_concurrent_tasks_fenced", "raw_concurrent_tasks_duplicate")
def two_then_one(ctx):
    ctx.all([each.start() for each in echoes(ctx, "a", "b")])
    return ctx.activity("echo", "next")


@recorded("raw_singleton_groups")
def singletons(ctx):
    ctx.all([each.start() for each in echoes(ctx, "a", "b", "c")])
    return "done"


@recorded("raw_activity_done_while_leased")
def overlapping(ctx):
    first, second = (each.start() for each in echoes(ctx, "a", "b"))
    first.result()
    ctx.all([second, *echoes(ctx, "c")])
    return "done"


@recorded("raw_race_timer_wins")
def deadline(ctx):
    assert ctx.any([*echoes(ctx, "slow"), ctx.defer_timer(1)]) is None
    return ctx.activity("echo", "fallback")


@recorded("raw_child_done_while_leased")
def activity_and_child(ctx):
    ctx.all([ctx.defer_activity("echo", "a").start(), ctx.defer_child_workflow("child", "k")])
    return "done"


@recorded("raw_signal_during_nonsignal_task")
def activity_then_race(ctx):
    first, limit = ctx.defer_activity("echo", "a").start(), ctx.defer_timer(60).start()
    first.result()
    ctx.any([limit, ctx.defer_condition(lambda: ctx.signals("approve"))])
    return "approved"


@recorded("raw_message_stream")
def streamed(ctx):
    message = ctx.message_stream("orders").receive_one()
    assert (message.message_id, message.position, message.value) == ("m-1", 1, "order 1")
    return "done"


@recorded("raw_service_operation_accepted")
def admitted(ctx):
    call = ctx.service_operation("billing", "invoices", "create", 42, mode="async")
    assert (call.outcome, call.response) == ("accepted", None)
    return "done"


@recorded("raw_service_operation_unknown")
def refused(ctx):
    with contextlib.suppress(ServiceOperationFailed):
        return ctx.service_operation("nowhere", "invoices", "create", 42)
    return "caught"


@recorded("raw_service_operation_completed")
def awaited(ctx):
    return ctx.service_operation("billing", "invoices", "create", 42, mode="sync")
