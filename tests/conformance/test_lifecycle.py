import contextlib
import datetime
import uuid

import pytest

from durable_fast import Retry, activity, workflow
from durable_fast.errors import (
    ApplicationError,
    ChildWorkflowFailed,
    DeadlineExceeded,
    WorkflowAlreadyStarted,
    WorkflowCancelled,
    WorkflowClosed,
    WorkflowFailed,
    WorkflowNotFound,
    WorkflowTerminated,
    WorkflowTimedOut,
)
from durable_fast.testing import replay
from tests.support.activities import Gate, boom, echo, echo_child
from tests.support.app import events
from tests.support.servers import eventually


@workflow(signals=["go"])
def idle(ctx):
    ctx.wait_condition(lambda: ctx.signals("go"))
    return "went"


def test_an_id_is_never_reused(app):
    app.serve(idle)
    name = app.unique("order")
    handle = app.start(idle, id=name)
    with pytest.raises(DeadlineExceeded):
        handle.result(timeout=0.05)
    for _ in ("while open", "when closed"):
        with pytest.raises(WorkflowAlreadyStarted):
            app.start(idle, id=name)
        assert app.start(idle, id=name, if_exists="use_existing").run_id == handle.run_id
        if not handle.describe().is_closed:
            handle.signal("go")
        assert app.client.handle(name).result(60) == "went"
    with pytest.raises(WorkflowNotFound):
        app.client.handle(app.unique("nobody")).describe()


def test_cancel_terminate_and_timeouts_close_a_run(app):
    app.serve(idle)
    cancelled, terminated = app.start(idle), app.start(idle)
    late = [app.start(idle, run_timeout=1), app.start(idle, execution_timeout=1)]
    cancelled.cancel("not needed")
    terminated.terminate("stuck")
    with pytest.raises(WorkflowCancelled, match="not needed"):
        cancelled.result(60)
    with pytest.raises(WorkflowTerminated, match="stuck"):
        terminated.result(60)
    assert [it.describe().status for it in (cancelled, terminated)] == ["cancelled", "terminated"]
    for handle in late:
        with pytest.raises(WorkflowTimedOut):
            handle.result(60)


def test_handles_follow_continue_as_new_unless_pinned(app):
    @workflow
    def countdown(ctx, number):
        ctx.activity(echo, number)
        if number:
            ctx.continue_as_new(number - 1)
        ctx.continue_as_new(workflow=idle)

    @workflow
    def parent(ctx):
        return ctx.child_workflow(hop, 2)

    @workflow
    def hop(ctx, number):
        return ctx.continue_as_new(number - 1) if number else "landed"

    app.serve(countdown, idle, parent, hop, echo)
    handle = app.start(countdown, 2)
    pinned = handle.selected_run()
    eventually(lambda: handle.describe().workflow_type == "idle")
    with pytest.raises(WorkflowClosed):
        pinned.signal("go")
    handle.signal("go")
    assert handle.result(60) == "went"
    assert pinned.describe().closed_reason == "continued"
    assert app.run(parent) == "landed"


def test_children_fail_retry_and_time_out(app):
    attempts = []

    @activity
    def count():
        attempts.append(1)
        return len(attempts)

    @workflow
    def moody(ctx):
        if ctx.activity(count) < 3:
            raise ApplicationError("not today", type="Mood", details=[1])
        return "fine"

    @workflow
    def parent(ctx):
        with pytest.raises(ChildWorkflowFailed) as failed:
            ctx.child_workflow(moody)
        with pytest.raises(ChildWorkflowFailed):
            ctx.child_workflow(idle, run_timeout=1)
        error = failed.value
        retried = ctx.child_workflow(moody, retry=Retry(max_attempts=2, initial_interval=0))
        return [
            error.message,
            error.type,
            error.details,
            retried,
            ctx.child_workflow(echo_child, 1),
        ]

    app.serve(parent, moody, idle, echo_child, echo, count)
    assert app.run(parent) == ["not today", "Mood", [1], "fine", 1]


def test_parent_close_policies(app):
    @workflow
    def parent(ctx):
        ctx.defer_child_workflow(idle).start()
        ctx.defer_child_workflow(idle, parent_close_policy="terminate").start()
        ctx.defer_child_workflow(idle, parent_close_policy="request_cancel").start()

    app.serve(parent, idle)
    handle = app.start(parent)
    handle.result(60)
    abandoned, terminated, cancelled = (
        app.client.handle(event["payload"]["child_workflow_instance_id"])
        for event in events(handle, "ChildWorkflowScheduled")
    )
    with pytest.raises(WorkflowTerminated):
        terminated.result(60)
    with pytest.raises(WorkflowCancelled):
        cancelled.result(60)
    abandoned.signal("go")
    assert abandoned.result(60) == "went"


def test_recorded_values_are_stable_across_workers(app):
    calls = []

    def draw() -> uuid.UUID:
        calls.append(uuid.uuid4())
        return calls[-1]

    @workflow(signals=["go"])
    def lucky(ctx):
        values = [ctx.side_effect(draw), ctx.uuid4(), ctx.random.random(), ctx.now()]
        values += ctx.get_version("route", -1, 3), ctx.patched("fee")
        assert values[3].utcoffset() == datetime.timedelta(0)
        recorded = ctx.activity(echo, repr(values))
        ctx.wait_condition(lambda: ctx.signals("go"))
        return [recorded, repr(values)]

    with app.worker(lucky, echo):
        handle = app.start(lucky)
        eventually(lambda: events(handle, "ActivityCompleted"))
    app.serve(lucky, echo)
    handle.signal("go")
    first, again = handle.result(60)
    assert first == again
    assert first.startswith(f"[{calls[0]!r}, ") and first.endswith("3, True]")
    assert len(calls) == 1
    for history in (handle.history(), handle.export_history()):
        assert [it["type"] for it in replay(lucky, history).commands] == ["complete_workflow"]


def _deploy(change):
    @workflow(name="evolving", signals=["go"])
    def evolving(ctx):
        with ctx.saga() as saga:
            saga.add_compensation(echo, "undo")
            path = change(ctx)
            ctx.activity(echo, "step")
            ctx.wait_condition(lambda: ctx.signals("go"))
            return path

    return evolving


def test_a_patch_keeps_old_runs_on_the_old_path(app):
    with app.worker(_deploy(lambda ctx: "old"), echo):
        old = app.start("evolving")
        eventually(lambda: events(old, "ActivityCompleted"))
    app.serve(_deploy(lambda ctx: ctx.activity(echo, "new") if ctx.patched("p") else "old"), echo)
    new = app.start("evolving")
    old.signal("go")
    new.signal("go")
    assert (old.result(60), new.result(60)) == ("old", "new")


@pytest.mark.parametrize("bug", [lambda ctx: ctx.sleep(1), lambda ctx: ctx.missing], ids="12")
def test_a_bad_deploy_sends_nothing_and_waits_for_corrected_code(app, bug, caplog):
    good = _deploy(lambda ctx: "fine")
    with app.worker(good, echo):
        handle = app.start("evolving")
        eventually(lambda: events(handle, "ActivityCompleted"))
    with app.worker(_deploy(bug), echo):
        handle.signal("go")
        eventually(lambda: any("corrected code" in line for line in caplog.messages))
    assert not handle.describe().is_closed
    app.serve(good, echo)
    with contextlib.suppress(WorkflowClosed):  # Our backends need no repair, and may be done.
        handle.repair()
    assert handle.result(60) == "fine"
    assert len(events(handle, "ActivityScheduled")) == 1


def test_a_saga_compensates_newest_first_and_resumes_on_a_new_worker(app):
    gate = Gate()

    @workflow
    def trip(ctx):
        with ctx.saga() as saga:
            for booking in ("flight", "hotel", "car"):
                ctx.activity(echo, booking)
                saga.add_compensation("gate", booking, task_queue=undo)
            ctx.activity(boom, "declined")

    undo = app.unique("undo")
    app.serve(gate.wait, task_queue=undo)
    gate.open("car")
    with app.worker(trip, echo, boom):
        handle = app.start(trip)
        eventually(lambda: "hotel" in gate.entered)
    app.serve(trip, echo, boom)
    gate.open("hotel", "flight")
    with pytest.raises(WorkflowFailed, match="declined"):
        handle.result(60)
    assert gate.entered == ["car", "hotel", "flight"]


def test_requested_cancellation_compensates(app):
    gate = Gate()

    @workflow
    def trip(ctx):
        with ctx.saga() as saga:
            saga.add_compensation("gate", "undo")
            ctx.sleep(86_400)

    app.serve(trip, gate.wait)
    handle = app.start(trip)
    handle.request_cancellation("changed plans")
    eventually(lambda: gate.entered)
    handle.request_cancellation("again")
    gate.open("undo")
    with pytest.raises(WorkflowCancelled, match="changed plans"):
        handle.result(60)
    assert gate.entered == ["undo"]
