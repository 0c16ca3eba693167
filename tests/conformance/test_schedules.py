import contextlib
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from durable_fast import workflow
from durable_fast.errors import ServerError, WorkflowTerminated
from tests.support.app import TIMEOUT
from tests.support.servers import eventually

NEW_YEAR = "0 0 1 1 *"


@workflow
def report(ctx, name: str) -> str:
    return f"{name} report"


@pytest.fixture
def create(app):
    """Makes schedules that do not outlive the test."""
    schedules, ids = app.client.schedules, []

    def create(*args, **options):
        ids.append(schedules.create(*args, id=app.unique("job"), task_queue=app.queue, **options))
        return ids[-1]

    yield create
    for id in ids:
        with contextlib.suppress(ServerError):
            schedules.delete(id)


def started(app):
    return list(app.client.list_workflows(query=f"TaskQueue = '{app.queue}'"))


def test_an_interval_fires_until_its_runs_are_used_up(app, create):
    app.serve(report)
    id = create(report, "sales", every=1, max_runs=1)
    (run,) = eventually(lambda: started(app))
    assert app.client.handle(run.workflow_id).result(TIMEOUT) == "sales report"
    found = app.client.schedules.describe(id)
    assert (found.fires_count, found.remaining_actions, found.next_fire_at) == (1, 0, None)


def test_a_schedule_is_described_paused_resumed_and_deleted(app, create):
    schedules = app.client.schedules
    id = create(report, "sales", cron=NEW_YEAR, timezone="Asia/Tokyo", note="yearly")
    found = schedules.describe(id)
    assert (found.status, found.workflow_type, found.note) == ("active", "report", "yearly")
    assert found.next_fire_at.astimezone(ZoneInfo("Asia/Tokyo")).timetuple()[1:5] == (1, 1, 0, 0)
    with pytest.raises(ServerError) as caught:
        schedules.create(report, "again", id=id, cron=NEW_YEAR)
    assert (caught.value.status, caught.value.reason) == (409, "schedule_already_exists")
    schedules.pause(id, "audit")
    assert (schedules.describe(id).status, schedules.describe(id).note) == ("paused", "audit")
    eventually(lambda: id in [each.schedule_id for each in schedules.list(status="paused")])
    schedules.resume(id)
    assert schedules.describe(id).next_fire_at == found.next_fire_at
    schedules.delete(id)
    with pytest.raises(ServerError) as caught:
        schedules.describe(id)
    assert (caught.value.status, caught.value.reason) == (404, "schedule_not_found")


def test_a_trigger_starts_the_updated_action(app, create):
    app.serve(report)
    id = create(report, "sales", cron=NEW_YEAR)
    app.client.schedules.update(id, args=["stock"])
    fire = app.client.schedules.trigger(id)
    assert fire.outcome == "triggered"
    assert app.client.handle(fire.workflow_id).result(TIMEOUT) == "stock report"


def test_an_open_run_is_respected_unless_the_trigger_says_otherwise(app, create):
    schedules = app.client.schedules
    id = create("unserved", cron=NEW_YEAR)
    first = schedules.trigger(id)
    assert schedules.trigger(id).outcome == "skipped"
    schedules.trigger(id, overlap="terminate_other")
    with pytest.raises(WorkflowTerminated):
        app.client.handle(first.workflow_id, run_id=first.run_id).result(TIMEOUT)
    eventually(lambda: len(started(app)) == 2)


def test_a_backfill_covers_its_start_and_not_its_end(app, create):
    id = create("unserved", cron=NEW_YEAR)
    start, end = datetime(2020, 1, 1, tzinfo=UTC), datetime(2023, 1, 1, tzinfo=UTC)
    fires = app.client.schedules.backfill(id, start, end, overlap="allow_all")
    assert [(fire.fire_time.year, fire.outcome) for fire in fires] == [
        (year, "started") for year in (2020, 2021, 2022)
    ]
    eventually(lambda: len(started(app)) == 3)
    with pytest.raises(ServerError) as caught:
        app.client.schedules.backfill(id, start, start - timedelta(days=1))
    assert (caught.value.status, caught.value.reason) == (422, "invalid_time_range")


@pytest.mark.parametrize("times", [{"cron": "61 * * * *"}, {"every": 60, "timezone": "Mars/Base"}])
def test_bad_times_are_refused(create, times):
    with pytest.raises(ServerError) as caught:
        create(report, "sales", **times)
    assert caught.value.status == 422
