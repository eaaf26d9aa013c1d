"""BenchmarkDotNet."""

import re
from collections.abc import Iterator
from typing import Any

from sweepd.plugin import Figure, Log, Metric, ParseError, Parser
from sweepd_plugins.parsers._figures import Namesakes, by_name, seconds
from sweepd_plugins.parsers._reading import Scan, json_or_text

FIGURES = by_name(
    seconds("mean", "Mean time of an operation"),
    seconds("median", "Median time"),
    seconds("min", "Quickest iteration"),
    seconds("max", "Slowest iteration"),
    seconds("stddev", "Standard deviation"),
    Figure("allocated", "bytes", "lower", "With `MemoryDiagnoser`: bytes for each operation"),
)
_KEYS = {"mean": "Mean", "median": "Median", "min": "Min", "max": "Max"}


def _from_json(documents: Iterator[Any]) -> Iterator[Metric]:
    for report in documents:
        namesakes = Namesakes()
        for case in report["Benchmarks"]:
            labels = namesakes.numbered({"benchmark": _name(case), "job": _job(case)})
            if not (statistics := case["Statistics"]):
                raise ParseError(f"{_name(case)} failed, and has no statistics")
            for name, key in _KEYS.items():
                yield FIGURES[name].of(statistics[key], "ns", labels, primary=name == "mean")
            if statistics["N"] > 1:
                yield FIGURES["stddev"].of(statistics["StandardDeviation"], "ns", labels)
            memory = case.get("Memory") or {}
            if memory.get("TotalOperations") and memory["BytesAllocatedPerOperation"] is not None:
                yield FIGURES["allocated"].of(memory["BytesAllocatedPerOperation"], "", labels)


def _name(case: Any) -> str:
    # `Parameters` cuts long values short, but older versions have no `FullName`.
    path = ".".join(filter(None, (case.get(key) for key in ("Namespace", "Type", "Method"))))
    parameters = f"({case['Parameters']})" if case.get("Parameters") else ""
    return str(case.get("FullName") or path + parameters)


def _job(case: Any) -> str:
    # A job with no name of its own gets a random one, which is left out.
    title = f"{case.get('MethodTitle') or case['Method']}: "
    job = case.get("DisplayInfo", "").partition(title)[2].partition(" [")[0]
    return re.sub(r"^Job-[A-Z]{6}", "Job", job) or "DefaultJob"


def _from_text(log: Log) -> list[Metric]:
    for _ in Scan(log, {"banner": r"BenchmarkDotNet[ =]v\d"}):
        raise ParseError("only its JSON is read; add `--exporters json`, and set parser_file")
    return []


PARSER = Parser(
    name="benchmarkdotnet",
    parse=json_or_text('"HostEnvironmentInfo"', _from_json, _from_text),
    clues=["HostEnvironmentInfo", "BenchmarkDotNet"],
    figures=[*FIGURES.values()],
    description="It reads one or more reports of `--exporters json`. The labels are `benchmark`, "
    "which is the full name with its parameters, and `job`. A benchmark that failed "
    "is an error. The primary is the first benchmark's `mean`.",
)
