"""Writes a run's figures, with its hardware, into the manual."""

import os
import platform
from importlib.metadata import version

from cpuinfo import get_cpu_info

from benches.harness import chart, table
from benches.harness.rows import Comparison

_START = "<!-- figures: written by `make bench` -->"
_END = "<!-- end of figures -->"
_PEERS = ("durable-workflow", "fastavro", "msgspec", "pybase64", "dbos", "temporalio")


def write(rows, page):
    before, rest = page.read_text(encoding="utf-8").split(_START)
    _, after = rest.split(_END)
    picture = page.with_suffix(".svg")
    comparisons = [row for row in rows if isinstance(row, Comparison)]
    picture.write_text(chart.as_svg(comparisons), encoding="utf-8")
    parts = [
        before + _START,
        f"Measured on {get_cpu_info().get('brand_raw', 'an unnamed CPU')}"
        f" ({os.cpu_count()} cores, {platform.machine()}), {platform.system()},"
        f" CPython {platform.python_version()}, with"
        f" {', '.join(f'{name} {version(name)}' for name in _PEERS)}.",
        f"![The ratios of the tables below, as bars]({picture.name})",
        table.as_markdown(rows),
        _END + after,
    ]
    page.write_text("\n\n".join(parts), encoding="utf-8")
