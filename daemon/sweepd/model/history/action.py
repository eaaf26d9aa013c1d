"""Reads the `data.js` of github-action-benchmark.

The action knows a benchmark by its name alone, and stores whatever its own patterns took from a
tool's output. So one name can stand for several benchmarks, and a value can be null.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from sweepd.model.base.errors import Refused
from sweepd.model.base.units import usual_direction
from sweepd.model.base.values import Better, Params
from sweepd.model.history.rows import Foreign, Imported, Name, Text, fault_of, tool_row

_DEFAULT_SUITE = "Benchmark"
_DIRECTIONS: dict[str, Better] = {
    "customBiggerIsBetter": "higher",
    "customSmallerIsBetter": "lower",
}
# With `-count` and `--benchmark_repetitions`, these print a row for each sample.
_REPEATING_TOOLS = ("go", "googlecpp")
_THREADS = re.compile(r"(\d+) procs|threads: (\d+)")


class _Commit(Foreign):
    id: Name


class _Bench(Foreign):
    name: Name
    value: float | None = None
    unit: Text | None = None
    extra: Any = None


class _Entry(Foreign):
    commit: _Commit
    date: float | None = None
    tool: Text = ""
    benches: list[Any]


class _Data(Foreign):
    entries: dict[Text, list[Any]]


def action_rows(data: object, left_out: list[str]) -> Iterator[Imported]:
    entries = []
    for suite, every in _Data.model_validate(data).entries.items():
        for number, stored in enumerate(every):
            where = f"entries.{suite}.{number}"
            try:
                entries.append((_Entry.model_validate(stored), suite, where))
            except ValidationError as error:
                left_out.append(f"{where}: {fault_of(error)}")
    first_tools: dict[object, str] = {}
    rows = []
    for entry, suite, where in sorted(entries, key=lambda each: each[0].date or 0):
        tool = "custom" if entry.tool in _DIRECTIONS else entry.tool
        for row in _entry_rows(entry, where, left_out):
            params: Params = {} if suite == _DEFAULT_SUITE else {"suite": suite}
            if first_tools.setdefault((suite, row.metric.name), tool) != tool:
                params["tool"] = tool
            rows.append(row._replace(params=params | row.params))
    return _with_agreeing_units(rows)


def _entry_rows(entry: _Entry, where: str, left_out: list[str]) -> Iterator[Imported]:
    """Yield an entry's rows, with parameters that tell its namesakes apart."""
    namesakes: defaultdict[tuple[str, str], list[tuple[Imported, str, int]]] = defaultdict(list)
    stretch, last = 0, None
    for number, stored in enumerate(entry.benches):
        try:
            bench = _Bench.model_validate(stored)
            row = _bench_row(entry, bench, f"{where}, {bench.name}")
        except (ValidationError, Refused) as error:
            left_out.append(f"{where}.benches.{number}: {fault_of(error)}")
            continue
        if not row.values:
            left_out.append(f"{row.where}: has no value")
        # Go's further figures follow each row, under names such as `BenchmarkA - B/op`.
        benchmark = bench.name.partition(" - ")[0] if entry.tool == "go" else bench.name
        stretch += entry.tool not in _REPEATING_TOOLS or benchmark != last
        last, found = benchmark, _THREADS.search(str(bench.extra))
        threads = found[1] or found[2] if found else "1"
        namesakes[row.metric.name, row.unit].append((row, threads, stretch))
    for same in namesakes.values():
        stretches: defaultdict[str, dict[int, int]] = defaultdict(dict)
        for _, threads, stretch in same:
            stretches[threads].setdefault(stretch, len(stretches[threads]) + 1)
        for row, threads, stretch in same:
            params: Params = {"threads": threads} if len(stretches) > 1 else {}
            # Their number is part of it, since any of them may be the one that came or went.
            if len(own := stretches[threads]) > 1:
                params["nth"] = f"{own[stretch]}/{len(own)}"
            if row.values:
                yield row._replace(params=params)


def _bench_row(entry: _Entry, bench: _Bench, where: str) -> Imported:
    # For Go, the rest of the benchmark's line follows the unit.
    unit = (bench.unit or "").partition("\t")[0].strip()
    if entry.tool == "benchmarkluau":  # The action leaves a digit of the value in the unit.
        unit = unit.lstrip("0123456789")
    values = [] if bench.value is None else [bench.value]
    row = tool_row(where, entry.commit.id, bench.name, {}, values, unit)
    return row._replace(better=_DIRECTIONS.get(entry.tool) or usual_direction(row.unit))


def _with_agreeing_units(rows: list[Imported]) -> Iterator[Imported]:
    """Give each series its latest direction, and keep bare numbers out of a series with a unit."""

    def series(row: Imported) -> tuple[str, str]:
        return row.metric.name, repr(row.params)

    latest = {(series(row), row.unit): row.better for row in rows}
    units = Counter(key for key, _ in latest)
    for row in rows:
        unit = row.unit or ("count" if units[series(row)] > 1 else "")
        yield row._replace(unit=unit, better=latest[series(row), row.unit])
