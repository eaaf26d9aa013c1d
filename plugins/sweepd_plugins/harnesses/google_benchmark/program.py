"""Runs a Google Benchmark program, in a process for each slice, and reads its report."""

from __future__ import annotations

import json
import math
import re
import resource
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from sweepd.plugin import Failed, Reading, Side, Skipped, Slice

SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
NOT_COUNTERS = frozenset(
    {"family_index", "per_family_instance_index", "repetitions", "repetition_index", "threads"}
    | {"iterations", "real_time", "cpu_time"}
)
KNOWN_COUNTERS: dict[str, tuple[str, str, Literal["lower", "higher"]]] = {
    "allocs_per_iter": ("allocations", "count", "lower"),
    "max_bytes_used": ("max_bytes_used", "bytes", "lower"),
    "bytes_per_second": ("bytes_per_second", "bytes/s", "higher"),
    "items_per_second": ("items_per_second", "ops/s", "higher"),
}


class Program:
    def __init__(self, side: Side, file: Path, args: Sequence[str]) -> None:
        self._side = side
        self._argv = [str(file), *(arg for arg in args if not arg.startswith("-D"))]
        self._pace: dict[str, float] = {}

    @cached_property
    def names(self) -> list[str]:
        argv = [*self._argv, "--benchmark_list_tests=true"]
        done = self._side.run(argv)
        if done.returncode:
            raise Failed(f"{self._argv[0]} cannot list its benchmarks: {done.stderr[-2000:]}")
        # What is still printed when nothing matches comes from the program's own `main`.
        banner = set(self._side.run([*argv, "--benchmark_filter=^$"]).stdout.splitlines())
        lines = dict.fromkeys(done.stdout.splitlines())
        return [line for line in lines if line.strip() and line not in banner]

    @cached_property
    def _takes_a_count(self) -> bool:
        """Tell whether the library is 1.8 or later."""
        return "<integer>x" in self._side.run([*self._argv, "--help"]).stdout

    def run(self, name: str, iterations: int) -> Slice:
        if self._takes_a_count:
            threads = re.search(r"/threads:(\d+)$", name)
            length = f"{math.ceil(iterations / int(threads[1] if threads else 1))}x"
        else:
            length = f"{max(1e-9, (iterations - 1) * self._pace.get(name, 0.0)):.9f}"
        switches = resource.getrusage(resource.RUSAGE_CHILDREN).ru_nvcsw
        rows = self._report(name, length)
        switches = resource.getrusage(resource.RUSAGE_CHILDREN).ru_nvcsw - switches
        count = sum(row["iterations"] for row in rows)
        wall, cpu = (
            sum(row[key] * SECONDS[row["time_unit"]] * row["iterations"] for row in rows)
            for key in ("real_time", "cpu_time")
        )
        # The library stops at the given CPU time or at five times as much wall time, unless the
        # benchmark has chosen its clock.
        by_wall = re.search("/(real|manual)_time", name)
        self._pace[name] = (wall if by_wall else max(cpu, wall / 5)) / count
        if "/manual_time" in name:
            return Slice(wall, count, None, _counters(rows[-1]), waited_seconds=0.0)
        # A process gives up the CPU once as it exits. If that was all, it never slept or joined a
        # thread, and what is missing from its CPU time was taken by its neighbours.
        waited = max(0.0, wall - cpu) if switches <= 1 else None
        return Slice(wall, count, cpu, _counters(rows[-1]), waited)

    def _report(self, name: str, length: str) -> list[dict[str, Any]]:
        report = self._side.scratch / "report.json"
        report.unlink(missing_ok=True)
        pattern = re.sub(r"[\\^$.|?*+()\[{]", r"\\\g<0>", name)
        flags = {"filter": f"^{pattern}$", "min_time": length, "repetitions": 1}
        flags |= {"out": report, "out_format": "json"}
        argv = [*self._argv, *(f"--benchmark_{key}={value}" for key, value in flags.items())]
        if status := self._side.start(argv).wait():
            raise Failed(f"The program exited with status {status}.")
        try:
            rows = json.loads(report.read_text("utf-8", "replace"), strict=False)["benchmarks"]
        except (OSError, ValueError):
            raise Failed("The program wrote no report. Its main must call Initialize.") from None
        for row in rows:
            if row.get("error_occurred"):
                raise Failed(row.get("error_message") or "The benchmark reported an error.")
            if row.get("skipped"):
                raise Skipped(row.get("skip_message") or "The benchmark skipped itself.")
        runs = [row for row in rows if row.get("run_type") != "aggregate" and row["iterations"]]
        # With `ReportAggregatesOnly`, the mean is all there is.
        runs = runs or [row for row in rows if row.get("aggregate_name") == "mean"]
        if not runs:
            raise Failed("The program's report has no result for the benchmark.")
        return runs


def _counters(row: dict[str, Any]) -> list[Reading]:
    readings = []
    for key, value in row.items():
        if key not in NOT_COUNTERS and type(value) in (int, float) and math.isfinite(value):
            own = (f"counter_{key}" if key == "time" else key, "", None)
            name, unit, better = KNOWN_COUNTERS.get(key, own)
            readings.append(Reading(name, value, unit, better))
    return readings
