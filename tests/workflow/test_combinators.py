import pytest

from durable_fast import Retry, activity, workflow
from durable_fast.errors import (
    ActivityFailed,
    DeadlineExceeded,
    SagaCompensationFailed,
    WorkflowCancelled,
    WorkflowFailed,
)
from durable_fast.testing import ActivitySpy, replay
from tests.support.activities import boom, echo
from tests.support.app import events


@activity
def undo(what): ...


def test_a_group_of_a_thousand_keeps_its_order(run):
    def main(ctx):
        with pytest.raises(ValueError, match=r"1000 leaves: use ctx\.map"):
            ctx.all([[lambda: ctx.sleep(1)] * 2] * 501)
        rest = ctx.spawn(lambda: ctx.all([lambda n=n: ctx.activity(echo, n) for n in range(1000)]))
        return [ctx.activity(echo, "beside"), rest.result()]

    assert run(main) == ["beside", list(range(1000))]


def test_map_over_5000_items_of_two_steps(run):
    def main(ctx):
        return ctx.map(lambda n: ctx.activity(echo, ctx.activity(echo, n) + 1), range(5000), 200)

    assert run(main) == list(range(1, 5001))


def test_empty_and_endless_groups(run):
    def main(ctx):
        endless = []
        endless.append(endless)
        for call, text in [
            (lambda: ctx.all([ctx.defer_timer(1).start(), []]), "must not be empty"),
            (lambda: ctx.any([]), "at least one"),
            (lambda: ctx.some(2, [lambda: ctx.sleep(1)]), "2 successes from 1"),
            (lambda: ctx.all(endless), "nest at most"),
            (lambda: ctx.map(str, [], limit=0), "limit"),
        ]:
            with pytest.raises(ValueError, match=text):
                call()
        return repr([ctx.all([]), ctx.all(()), ctx.map(str, []), ctx.map(str, range(3), 1)])

    assert run(main) == "[[], (), [], ['0', '1', '2']]"


def test_an_operation_joins_many_groups_and_is_scheduled_once(env_for):
    @workflow
    def main(ctx):
        shared = ctx.defer_activity(echo, 1)
        both = ctx.all([shared, shared])
        return [both, ctx.any([ctx.defer_timer(5), shared]), ctx.all([shared, [shared]])]

    handle = env_for(main).client.start(main)
    assert handle.result() == [[1, 1], 1, [1, [1]]]
    assert len(events(handle, "ActivityScheduled")) == 1


def test_among_settled_members_the_earliest_in_history_wins(run):
    def main(ctx):
        timers = [ctx.spawn(lambda n=n: ctx.sleep(n) or n) for n in (3, 1, 2)]
        ctx.sleep(10)
        return [ctx.any(timers), ctx.any([it.result for it in timers]), list(ctx.some(2, timers))]

    assert run(main) == [1, 1, [1, 2]]


def test_map_fails_fast_and_starts_no_more(run):
    def main(ctx):
        begun = []

        def item(number):
            begun.append(number)
            ctx.sleep(number + 1)
            ctx.activity(boom if number == 0 else echo, "first")

        with pytest.raises(ActivityFailed, match="first"):
            ctx.map(item, range(10), limit=2)
        ctx.sleep(100)
        return begun

    assert run(main) == [0, 1]


def test_a_deadline_ends_a_wait_once_in_a_child_too(run):
    @workflow
    def child(ctx):
        slow = ctx.defer_timer(100)
        for _ in range(3):
            with pytest.raises(DeadlineExceeded):
                slow.result(timeout=10)
        began = ctx.now()
        slow.result(timeout=86_400)
        return (ctx.now() - began).total_seconds()

    assert run(lambda ctx: ctx.child_workflow(child), child) == 70


def test_waiters_wake_one_at_a_time_to_a_true_predicate(run):
    def main(ctx):
        holders, most = [], []

        def guarded(name):
            ctx.wait_condition(lambda: not holders)
            holders.append(name)
            ctx.sleep(1)
            most.append(list(holders))
            holders.pop()

        ctx.map(guarded, "abc")
        return most

    assert run(main) == [["a"], ["b"], ["c"]]


def test_a_cancelled_branch_compensates(run):
    spy = ActivitySpy(undo)

    def main(ctx):
        def booking():
            with ctx.saga() as saga:
                saga.add_compensation(undo, "seat")
                ctx.sleep(1000)

        branch = ctx.spawn(booking)
        branch.cancel()
        with pytest.raises(WorkflowCancelled):
            branch.result()
        ctx.sleep(1)

    run(main, spy)
    assert spy.calls == [("seat",)]


def test_a_compensation_that_fails_for_good_stops_the_rest(run):
    spy = ActivitySpy(undo, side_effect=[None, OSError("down"), OSError("still down")])

    def main(ctx):
        def forward(saga):
            saga.add_compensation(undo, 1)
            saga.add_compensation(undo, 2, retry=Retry(max_attempts=2))
            saga.add_compensation(undo, 3)
            ctx.activity(boom, "original")

        with pytest.raises(SagaCompensationFailed) as raised:
            ctx.saga().run(forward)
        it = raised.value
        failures = [it.failure.message, it.compensation_failure.message]
        return [*failures, it.activity_type, it.registration_order]

    assert run(main, spy) == ["original", "still down", "undo", 2]
    assert spy.calls == [(3,), (2,), (2,)]


def test_nested_sagas_keep_separate_lists_and_compensate_once(run):
    spy = ActivitySpy(undo)

    def main(ctx):
        with ctx.saga() as outer:
            outer.add_compensation(undo, "outer")
            with pytest.raises(KeyError), ctx.saga() as inner:
                inner.add_compensation(undo, "inner")
                raise KeyError
            inner.compensate(KeyError())
            with pytest.raises(RuntimeError, match="has begun"):
                inner.add_compensation(undo, "late")
            ctx.activity(undo, "between")
            raise ValueError("original")

    with pytest.raises(WorkflowFailed, match="original"):
        run(main, spy)
    assert spy.calls == [("inner",), ("between",), ("outer",)]


def test_requested_cancellation_lets_every_branch_finish_its_saga(env_for):
    @workflow
    def main(ctx):
        def booking(number):
            with ctx.saga() as saga:
                saga.add_compensation(undo, f"{number}a")
                saga.add_compensation(undo, f"{number}b")
                ctx.sleep(1000)

        ctx.map(booking, range(5), limit=2)

    spy = ActivitySpy(undo)
    handle = env_for(main, spy).client.start(main)
    handle.request_cancellation()
    with pytest.raises(WorkflowCancelled):
        handle.result()
    assert sorted(spy.calls) == [("0a",), ("0b",), ("1a",), ("1b",)]
    assert handle.describe().status == "cancelled"


def test_a_cancel_at_any_position_is_seen_once_at_the_next_wait(env_for):
    seen = []

    @workflow
    def main(ctx):
        for step in range(3):
            try:
                ctx.activity(echo, step)
            except WorkflowCancelled:
                seen.append((step, ctx.is_cancellation_requested))

    handle = env_for(main).client.start(main)
    handle.result()
    history = [{**it, "sequence": None} for it in handle.history()[:-1]]
    cancel = {"event_type": "SignalReceived", "payload": {"signal_name": "__durable_fast_cancel"}}
    for at in range(len(history)):
        seen.clear()
        replay(main, [*history[:at], cancel, cancel, *history[at:]])
        finished = sum(it["event_type"] == "ActivityCompleted" for it in history[:at])
        assert seen == [(finished, True)]
