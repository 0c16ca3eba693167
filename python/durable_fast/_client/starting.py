"""The options of a start, which schedules share, and their wire fields."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from .._options import nonblank
from .._transport.refusals import Json
from .._values import Duration, whole_seconds


class RunOptions(TypedDict, total=False):
    task_queue: str | None
    run_timeout: Duration | None
    execution_timeout: Duration | None
    memo: Mapping[str, Any] | None
    search_attributes: Mapping[str, Any] | None


class StartOptions(RunOptions, total=False):
    id: str | None
    if_exists: Literal["fail", "use_existing"]


def run_fields(options: Mapping[str, Any]) -> Json:
    fields: Json = {}
    for name, value in options.items():
        if name not in RunOptions.__annotations__:
            raise TypeError(f"unknown option {name!r}: arguments are passed by position")
        if value is None:
            continue
        if name == "task_queue":
            fields[name] = nonblank(value, name)
        elif name.endswith("_timeout"):
            fields[f"{name}_seconds"] = whole_seconds(value, name)
        else:
            fields[name] = dict(value)
    return fields
