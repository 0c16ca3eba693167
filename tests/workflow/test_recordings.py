"""Histories that a real Durable Workflow server wrote."""

import json

import pytest

from durable_fast import codec, workflow
from durable_fast.errors import NonDeterministicWorkflow
from durable_fast.testing import replay
from tests.support.recorded_workflows import MAIN
from tests.support.shared import recording, shared_path

# What these leave the run waiting for, where an official SDK blocked or stalled.
GONE_WRONG = {
    "php_signal_before_wait": [("complete_workflow", "early")],
    "php_signal_while_activity_pending": [("complete_workflow", "yes")],
    "php_signals_nondeterminism": [("complete_workflow", "unapproved")],
    "php_update_satisfies_wait": [("complete_workflow", "done")],
    "py_update_satisfies_wait": [("complete_workflow", "done")],
    "php_group_after_reopened_wait": [("schedule_activity", "echo", [it]) for it in "abc"],
}
SCRIPTED = [name for name in MAIN if name.startswith("raw_")]
REPEATED = "pyaug_signal_while_activity_pending"
BY_AN_SDK = [name for name in MAIN if name not in (*GONE_WRONG, *SCRIPTED, REPEATED)]


def gist(command):
    """The parts of a command that every SDK sends alike."""
    parts = [command["type"]]
    for key in ("activity_type", "delay_seconds", "change_id", "version", "attributes"):
        parts += [command[key]] if key in command else []
    for key in ("arguments", "result"):
        if isinstance(value := command.get(key), dict):
            parts.append(codec.decode_envelope(value))
    return tuple(parts)


@pytest.mark.parametrize("name", BY_AN_SDK)
def test_each_task_gets_the_answer_that_the_sdk_gave(name):
    for entry in recording(name)["tasks"]:
        is_other_code = entry["route"] == "fail" and name == "nondeterminism_blocked"
        is_refused = entry["response"].get("reason") == "run_closed"
        if entry["task"]["workflow_type"] != "main" or is_other_code or is_refused:
            continue
        ours = replay(MAIN[name], json.dumps({"task": entry["task"]}).encode()).commands
        theirs = [it for it in entry.get("commands") or () if it["type"] != "open_condition_wait"]
        assert [gist(it) for it in ours] == [gist(it) for it in theirs]
        if not name.startswith("py_"):
            paths = [[it.get("parallel_group_path") for it in side] for side in (ours, theirs)]
            assert paths[0] == paths[1]


@pytest.mark.parametrize("name", GONE_WRONG)
def test_where_an_official_sdk_goes_wrong(name):
    commands = replay(MAIN[name], recording(name)["history"]).commands
    assert [gist(it) for it in commands] == GONE_WRONG[name]


def test_a_signal_does_not_make_the_code_repeat_an_open_activity():
    entry = recording(REPEATED)["tasks"][1]
    assert [gist(it) for it in entry["commands"]] == [("schedule_activity", "echo", ["first"])]
    assert replay(MAIN[REPEATED], entry["task"]).commands == []


def test_a_group_counts_every_reopened_wait():
    name = "php_group_after_reopened_wait"
    history = recording(name)["history"]
    waits = sum(event["event_type"] == "ConditionWaitOpened" for event in history)
    assert waits > 1
    first, *_ = replay(MAIN[name], history).commands
    assert first["parallel_group_base_sequence"] == waits + 1


@pytest.mark.parametrize(
    "name", sorted({*BY_AN_SDK, *SCRIPTED} - {"raw_concurrent_tasks_duplicate"})
)
def test_the_final_history_replays_to_its_ending(name):
    record = recording(name)
    commands = replay(MAIN[name], record["history"]).commands
    ending = [it for it in record["history"] if it["event_type"].startswith("Workflow")][-1]
    if ending["event_type"] == "WorkflowCompleted":
        assert gist(commands[-1]) == (
            "complete_workflow",
            codec.decode(ending["payload"]["output"]),
        )
    elif ending["event_type"] == "WorkflowFailed":
        assert [it["message"] for it in commands] == [ending["payload"]["message"]]
    elif ending["event_type"] == "WorkflowContinuedAsNew":
        assert [it["type"] for it in commands] == ["continue_as_new"]
    elif name.startswith("raw_child_done"):  # The server never woke these.
        assert [it["type"] for it in commands] == ["complete_workflow"]
    elif name != "stock_all_flat":
        assert commands == []


def test_a_step_that_the_server_took_twice_is_a_mismatch():
    name = "raw_concurrent_tasks_duplicate"
    with pytest.raises(NonDeterministicWorkflow) as raised:
        replay(MAIN[name], recording(name)["history"])
    assert (raised.value.sequence, raised.value.recorded) == (4, "activity 'echo'")


def test_changed_code_is_told_where_and_what():
    @workflow
    def changed(ctx):
        ctx.sleep(1)

    with pytest.raises(NonDeterministicWorkflow) as raised:
        replay(changed, recording("nondeterminism_blocked")["history"])
    assert str(raised.value) == (
        "at step 1, history holds activity 'echo', but the code asked for timer of 1 s"
    )


def test_an_export_bundle_and_a_history_page_as_windows_saves_them():
    @workflow
    def main(ctx):
        return [ctx.activity("echo", "a"), ctx.workflow_id]

    lines = shared_path("recorded/exchanges/history_pagination.jsonl").read_text().splitlines()
    bundle = json.loads(lines[-1])["response"]["body"]
    for document in (bundle, {"events": bundle["history_events"], "next_page_token": None}):
        saved = json.dumps(document, indent=2).replace("\n", "\r\n").encode("utf-8-sig")
        (command,) = replay(main, saved).commands
        assert gist(command) == ("complete_workflow", ["a", "api_history_pagination"])
