"""The benchmark suite: `make bench`, or `pytest benches` on a release build.

A benchmark takes the `report` fixture and adds rows to the table that ends the run:

    from benches.harness import Timed

    def test_sum(report):
        numbers = list(range(1000))
        report.compare(
            "sum of 1,000",
            ours=Timed(sum, numbers, check=lambda total: total == 499_500),
            peer=Timed(slow_sum, numbers, check=lambda total: total == 499_500),
            against="slow_sum",   # the peer's name; "official SDK" by default
            target=15,            # the peer's figure over ours must reach this; None for no target
            limit=Timed(...),     # optional: what we could hope for at best
            percentiles=True,     # optional: time single calls, and show p50 and p99
        )

`Timed(fn, *args, check=, setup=, rounds=)` is timed by pytest-benchmark, in passes that alternate
between the sides, and its figure is the median. `check(result)` must be true. `setup()` runs
untimed before each call and returns that call's arguments. `rounds` fixes the number of timed
calls, for slow ones; otherwise a side runs for about a second.

A test that measures for itself (CPU time, throughput) checks its own results, and passes a number
or a list of samples in place of a `Timed`:

    report.compare("200 steps, replay CPU", ours=0.004, peer=[0.9, 0.8, 0.9], target=100)
    report.compare("8 callers", ours=900, peer=100, unit="/s", against="DBOS", target=4)

The units "s" and "B" are scaled for display. With a unit that ends in "/s", more is better. For a
second peer, call `compare` again with `ours=` set to the `.ours` of the row that it returned.
A figure with no peer stands against a bound:

    report.bound("memory kept after 10,000 runs", grown, at_most=2**20, unit="B")
    report.bound("time per step, 100,000 over 10,000", large / small, at_most=1.5, unit="x")

Rows are grouped by file (`test_end_to_end.py` is "End to end"). A wrong result fails its test. A
missed target is only marked in the table, since timings depend on the machine and its load. A full
run that passes rewrites the figures in docs/performance.md and docs/performance.svg; `--publish`
does so for any run, and `--no-publish` for none.
"""

from pathlib import Path

import pytest

from benches.harness import Report, publish, table

_BENCHES = Path(__file__).parent
_ROWS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--publish", action="store_true", help="write the figures to docs/")
    parser.addoption("--no-publish", action="store_true", help="leave docs/ alone")


def pytest_configure(config):
    config.stash[_ROWS] = []
    # The ratio table takes the place of pytest-benchmark's own; its JSON output still works.
    config.option.benchmark_quiet = True


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(_BENCHES):
            item.add_marker(pytest.mark.timeout(1800))
            # Only copies of the fixture run, one for each side and pass.
            item.add_marker(pytest.mark.filterwarnings("ignore:Benchmark fixture was not used"))


@pytest.fixture
def report(request, benchmark):
    section = request.path.stem.removeprefix("test_").replace("_", " ").capitalize()
    return Report(benchmark, section, request.config.stash[_ROWS])


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    rows = config.stash[_ROWS]
    if not rows:
        return
    terminalreporter.section("ratios")
    terminalreporter.write_line(table.as_text(rows))
    whole_suite = [Path(arg).resolve() for arg in config.args] == [_BENCHES.resolve()]
    complete = whole_suite and exitstatus == 0 and "deselected" not in terminalreporter.stats
    if config.option.publish or (complete and not config.option.no_publish):
        page = _BENCHES.parent / "docs" / "performance.md"
        publish.write(rows, page)
        terminalreporter.write_line(f"\nWrote {page} and its chart.")
