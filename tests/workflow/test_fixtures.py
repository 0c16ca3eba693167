"""The PHP SDK's replay regression corpus."""

import pytest

from durable_fast import codec, workflow
from durable_fast.errors import (
    ActivityFailed,
    ChildWorkflowFailed,
    NonDeterministicWorkflow,
    WorkflowCancelled,
)
from durable_fast.testing import replay
from tests.support.shared import shared_json, shared_path


@workflow(name="golden.single-activity")
def single_activity(ctx, name, change_id=None):
    greeting = ctx.activity("golden.greet", name)
    if change_id:
        assert ctx.get_version(change_id, 1, 4) == 2
    return greeting


@workflow(name="golden.attributed-stateful")
class Stateful:
    invocation = 0

    def run(self, ctx):
        self.invocation += 1
        return {"workflow_id": ctx.workflow_id, "run_id": ctx.run_id, "invocation": self.invocation}


@workflow(name="golden.signal", signals=["approve"])
def signalled(ctx, mode):
    timeout = 5 if mode == "condition:timeout" else 30
    return {"satisfied": ctx.wait_condition(lambda: ctx.signals("approve"), timeout=timeout)}


@workflow(name="golden.update", updates=["approve"])
def updated(ctx, mode):
    approvals = []
    ctx.on_update("approve", approvals.append)
    return {"satisfied": ctx.wait_condition(lambda: approvals[:1] == [True])}


@workflow(name="golden.parallel")
def parallel(ctx, mode):
    def activity(number):
        return lambda: ctx.activity(f"golden.activity-{number}")

    members = {
        "mixed-flat": [
            activity("one"),
            lambda: ctx.child_workflow("golden.child"),
            lambda: ctx.sleep(1),
        ],
        "cancellation": [lambda: ctx.sleep(1), lambda: ctx.sleep(2)],
        "shape-change": [activity("one"), activity("two"), activity("three")],
    }.get(mode, [activity("one"), activity("two")])
    try:
        return ctx.all(members)
    except (ActivityFailed, ChildWorkflowFailed, WorkflowCancelled) as failure:
        return {"failure": f"DurableWorkflow\\Exception\\{type(failure).__name__}"}


WORKFLOWS = {
    "golden.single-activity": single_activity,
    "golden.attributed-stateful": Stateful,
    "golden.signal": signalled,
    "golden.update": updated,
    "golden.parallel": parallel,
}


def observe(fixture, ids=()):
    task = {**dict(ids), "history_events": fixture.get("history", [])}
    try:
        commands = replay(
            WORKFLOWS[fixture["workflow"]["type"]], task, fixture["workflow"]["input"]
        ).commands
    except NonDeterministicWorkflow as error:
        commands = [{"type": "replay_error", "reason": error.reason, "sequence": error.sequence}]
    for command in commands:
        if "result" in command:
            command["result"] = codec.decode_envelope(command["result"])
    return {"command_sequence": commands, **(commands[0] if len(commands) == 1 else {})}


def matches(expected, actual):
    if isinstance(expected, dict):
        return all(key in actual and matches(it, actual[key]) for key, it in expected.items())
    if isinstance(expected, list):
        return len(expected) == len(actual) and all(map(matches, expected, actual))
    return type(expected) is type(actual) and expected == actual


def test_every_replay_regression():
    paths = sorted(shared_path("fixtures/replay-regressions").glob("*.json"))
    assert len(paths) >= 12
    for path in paths:
        fixture = shared_json(path)
        if "workflow_tasks" in fixture:
            seen = {"workflow_tasks": [observe(fixture, it) for it in fixture["workflow_tasks"]]}
        else:
            seen = observe(fixture)
        assert matches(fixture["expected"], seen), (path.name, seen)


@pytest.mark.parametrize(
    ("name", "satisfied"),
    [("signal-satisfaction", True), ("update-satisfaction", True), ("timeout", False)],
)
def test_condition_waits_end_the_right_way(name, satisfied):
    fixture = shared_json(f"fixtures/replay-regressions/condition-wait-{name}.json")
    assert observe(fixture)["result"] == {"satisfied": satisfied}
