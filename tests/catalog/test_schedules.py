import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from durable_fast import Client, workflow
from durable_fast.testing import WorkflowEnvironment
from tests.support.refusals import refused
from tests.support.servers import eventually
from tests.support.wire import done


def fired(client, id):
    """The occurrence and the workflow id of each run that the schedule has started."""
    return [
        (datetime.fromisoformat(event.payload["occurrence_time"]), event.workflow_instance_id)
        for event in client.schedules.history(id)
        if event.event_type == "ScheduleTriggered"
    ]


def statuses(client):
    return [run.status for run in client.list_workflows()][::-1]


def live(wire, seconds):
    """Let time pass with the engine running, where `advance` is like downtime."""
    end = wire.clock.now + seconds
    while (due := wire.engine.next_deadline()) is not None and due <= end:
        wire.clock.now = max(due, wire.clock.now)
        wire.engine.clock_moved()
    wire.clock.now = end


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


@pytest.mark.parametrize(
    ("night", "times"),
    [
        (utc(2027, 3, 27, 23), [utc(2027, 3, 28, 1), utc(2027, 3, 29, 0, 30)]),
        (utc(2027, 10, 30, 23), [utc(2027, 10, 31, 0, 30), utc(2027, 11, 1, 1, 30)]),
    ],
    ids=["spring", "autumn"],
)
def test_cron_on_the_nights_when_the_clocks_change(client, wire, night, times):
    wire.clock.now = night.timestamp() - 1
    options = {"timezone": "Europe/Paris", "overlap": "allow_all"}
    nightly = client.schedules.create("main", cron="30 2 * * *", **options)
    often = client.schedules.create("main", cron="*/15 * * * *", **options)
    live(wire, 4 * 3600)
    assert [when for when, _ in fired(client, often)] == [
        night + timedelta(minutes=15 * turn) for turn in range(16)
    ]
    client.schedules.delete(often)
    live(wire, 24 * 3600)
    assert [when for when, _ in fired(client, nightly)] == times


def test_a_resume_in_the_repeated_hour_does_not_fire_again(client, wire):
    id = client.schedules.create("main", cron="30 2 * * *", timezone="Europe/Paris", paused=True)
    wire.clock.now = utc(2027, 10, 31, 1, 10).timestamp()
    client.schedules.resume(id)
    assert client.schedules.describe(id).next_fire_at == utc(2027, 11, 1, 1, 30)


def test_intervals_count_from_the_epoch_and_merge_with_cron(client, wire):
    wire.advance(7)
    options = {"every": 1200, "offset": 300, "cron": ["5 * * * *", "0 9 * * *"]}
    id = client.schedules.create("main", overlap="allow_all", **options)
    live(wire, 4000)
    times = [f"{when:%H:%M:%S}" for when, _ in fired(client, id)]
    assert times == ["08:05:00", "08:25:00", "08:45:00", "09:00:00", "09:05:00"]


@pytest.mark.parametrize(
    ("overlap", "while_open", "in_the_end"),
    [
        ("skip", ["pending"], 1),
        ("buffer_one", ["pending"], 2),
        ("buffer_all", ["pending"], 3),
        ("allow_all", ["pending"] * 3, 3),
        ("cancel_other", ["cancelled", "cancelled", "pending"], 3),
        ("terminate_other", ["terminated", "terminated", "pending"], 3),
    ],
)
def test_overlap_policies(client, wire, overlap, while_open, in_the_end):
    id = client.schedules.create("main", every=10, overlap=overlap)
    live(wire, 35)
    assert statuses(client) == while_open
    wire.register()
    while task := wire.poll():
        wire.complete(task, done())
        wire.advance(0)
    assert [when.second for when, _ in fired(client, id)] == [10, 20, 30][:in_the_end]


def test_a_buffer_waits_across_continue_as_new_and_a_pause(client, wire):
    schedules = client.schedules
    id = schedules.create("main", every=3600, overlap="buffer_one")
    outcomes = [schedules.trigger(id).outcome for _ in range(3)]
    assert outcomes == ["triggered", "buffered", "buffer_full"]
    wire.register()
    wire.complete(wire.poll(), {"type": "continue_as_new"})
    wire.advance(0)
    schedules.pause(id)
    wire.complete(wire.poll(), done())
    live(wire, 7200)
    assert schedules.trigger(id).reason == "status_not_triggerable"
    assert len(fired(client, id)) == 1
    schedules.resume(id)
    assert len(fired(client, id)) == 2


def test_one_fire_stands_for_all_that_downtime_missed(client, wire):
    id = client.schedules.create("main", every=10, overlap="allow_all")
    wire.advance(35)
    assert len(fired(client, id)) == 3
    wire.advance(86_400)
    assert len(fired(client, id)) == 4
    assert client.schedules.describe(id).next_fire_at.timestamp() == wire.clock.now + 5


def test_jitter_delays_each_fire_and_loses_none(client, wire):
    id = client.schedules.create("main", every=60, jitter=3600, overlap="allow_all", max_runs=20)
    live(wire, 21 * 60)
    delays = [
        (client.handle(workflow_id).describe().started_at - when).total_seconds()
        for when, workflow_id in fired(client, id)
    ]
    assert len(delays) == 20
    assert 0 <= min(delays) < max(delays) <= 60


def test_max_runs_can_be_raised_after_they_are_used_up(client, wire):
    id = client.schedules.create("main", every=10, max_runs=2, overlap="allow_all")
    live(wire, 100)
    assert client.schedules.trigger(id).reason == "remaining_actions_exhausted"
    assert wire.engine.next_deadline() is None
    client.schedules.update(id, max_runs=3)
    live(wire, 100)
    assert len(fired(client, id)) == 3


def test_a_run_gets_the_options_of_its_schedule(client, wire):
    labels = {"memo": {"by": "Ada"}, "search_attributes": {"Tier": "gold"}}
    id = client.schedules.create("main", id="daily / sales", every=60, run_timeout=5, **labels)
    workflow_id = client.schedules.trigger(id).workflow_id
    wire.advance(5)
    run = client.handle(workflow_id).describe()
    assert {"memo": run.memo, "search_attributes": run.search_attributes} == labels
    assert run.closed_reason == "timed_out"
    assert workflow_id.startswith("daily---sales-")


def test_a_fire_that_cannot_start_is_recorded_and_the_schedule_goes_on(client, wire):
    id = client.schedules.create("main", every=10, search_attributes={"Tier": "gold"})
    client.search_attributes.create("Tier", "int")
    live(wire, 10)
    assert "Tier is of type int" in list(client.schedules.history(id))[-1].payload["message"]
    with refused(500, "trigger_failed", "Tier"):
        client.schedules.trigger(id)
    client.search_attributes.delete("Tier")
    live(wire, 10)
    found = client.schedules.describe(id)
    assert (found.failures_count, found.fires_count) == (2, 1)


def test_a_backfill_past_the_limit_starts_nothing(client):
    id = client.schedules.create("main", every=1, overlap="allow_all")
    with refused(422, "structural_limit_exceeded", "limit of 1,000"):
        client.schedules.backfill(id, utc(1980, 1, 1), utc(2026, 1, 1))
    assert statuses(client) == []
    with refused(422, "invalid_time_range"):
        client.schedules.backfill(id, utc(1, 1, 1), utc(9999, 1, 1))


def test_a_bad_spec_is_explained(wire):
    for spec, cause in (
        ({}, "needs cron_expressions or intervals"),
        ({"cron_expressions": ["* * * * * *"]}, "five fields"),
        ({"cron_expressions": ["0 0 31 2 *"]}, "day-of-month"),
        ({"cron_expressions": ["0 0 */20 * 1L"]}, "never occurs"),
        ({"intervals": [{"every": "PT0S"}]}, "at least one second"),
        ({"intervals": [{"every": "30m"}]}, "ISO 8601"),
        ({"intervals": [{"every": "P999Y"}]}, "at most"),
        ({"intervals": [{"every": "P1D"}], "timezone": "../passwd"}, "no time zone"),
        ({"intervals": [{"every": "P1D"}], "timezone": "Europe"}, "no time zone"),
    ):
        body = {"spec": spec, "action": {"workflow_type": "main"}}
        status, answer = wire.send("POST", "/schedules", body)
        assert status == 422
        assert cause in answer["message"]


def test_history_outlives_a_schedule_whose_id_is_then_free(client, wire):
    schedules = client.schedules
    schedules.create("main", id="s", every=10)
    schedules.delete("s")
    live(wire, 100)
    assert schedules.list().items == []
    schedules.create("other", id="s", every=10)
    events = [event.event_type for event in schedules.history("s", limit=2)]
    assert events == ["ScheduleCreated", "ScheduleDeleted", "ScheduleCreated"]
    with refused(422, "invalid_after_sequence"):
        schedules.history("s", after_sequence=-1)


@pytest.fixture
def several(client, wire):
    client.search_attributes.create("Size", "int")
    for ids in ("cab", "ed"):
        for id in ids:
            attributes = {"Size": len(ids)}
            client.schedules.create("main", id=id, every=3600, search_attributes=attributes)
        wire.advance(1)
    return lambda **filters: "".join(it.schedule_id for it in client.schedules.list(**filters))


def test_the_listing_is_newest_first_and_filtered(client, several):
    client.schedules.pause("b", "audit")
    assert several(page_size=1) == several(workflow_type="main") == "deabc"
    assert several(status="paused") == several(query="Note = 'audit'") == "b"
    assert several(query="Size = 3 AND Status = 'active'", page_size=1) == "ac"
    assert several(workflow_type="other") == ""


def test_the_listing_refuses_what_it_cannot_answer(several, wire):
    for query, reason in {
        "Size > 1": "unsupported_schedule_visibility_predicate",
        "Size = 1 OR Size = 2": "unsupported_schedule_visibility_predicate",
        "RunId = 'a'": "unsupported_schedule_visibility_field",
        "Size = ": "invalid_schedule_visibility_query",
    }.items():
        with refused(422, reason) as caught:
            several(query=query)
        assert caught.value.details["field"] == "query"
    assert (
        wire.send("GET", "/schedules", paused=1)[1]["reason"] == "unsupported_schedule_list_filter"
    )


def test_a_token_is_good_only_for_its_listing(client, several, wire):
    token = client.schedules.list(status="active", page_size=2).next_page_token
    assert several(status="active", page_token=token) == "abc"
    with refused(400, "malformed_schedule_page_token"):
        several(status="active", page_token=token[::-1])
    with refused(409, "schedule_page_token_filter_mismatch"):
        several(page_token=token)
    client.namespaces.create("other")
    with refused(403, "schedule_page_token_namespace_mismatch"):
        client.with_namespace("other").schedules.list(status="active", page_token=token)
    for change in (
        lambda: client.schedules.pause("e"),
        lambda: client.schedules.delete("e"),
        lambda: client.schedules.create("main", id="e", every=3600),
    ):
        change()
        with refused(409, "stale_schedule_page_token") as caught:
            several(status="active", page_token=token)
        assert caught.value.details["last_safe_cursor"]["schedule_id"] == "e"


KEEP_OPEN = """
import sys, durable_fast
durable_fast.Client(sys.argv[1]).cluster_info()
print(flush=True)
sys.stdin.read()
"""


def test_several_processes_fire_each_occurrence_once(url):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", KEEP_OPEN, url]
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
        assert one.stdout.readline() and two.stdout.readline()
        with Client(url) as client:
            options = {"every": 1, "overlap": "allow_all", "max_runs": 2}
            ids = [client.schedules.create("main", **options) for _ in range(20)]
            eventually(lambda: all(it.remaining_actions == 0 for it in client.schedules.list()))
            assert len(statuses(client)) == 40
            for id in ids:
                gaps = [later[0] - earlier[0] for earlier, later in pairwise(fired(client, id))]
                assert gaps == [timedelta(seconds=1)]


@workflow
def weekday(ctx):
    return ctx.now().isoweekday()


def test_the_test_environment_skips_through_a_schedule():
    with WorkflowEnvironment(workflows=[weekday]) as env:
        id = env.client.schedules.create(weekday, cron="0 9 * * 1-5")
        env.advance(timedelta(days=7))
        days = [env.client.handle(run).result() for _, run in fired(env.client, id)]
    assert sorted(days) == [1, 2, 3, 4, 5]
