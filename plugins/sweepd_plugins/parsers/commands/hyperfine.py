"""hyperfine."""

from collections.abc import Iterator
from typing import Any

from sweepd.plugin import Log, Metric, ParseError, Parser
from sweepd_plugins.parsers._figures import (
    Namesakes,
    by_name,
    count,
    seconds,
)
from sweepd_plugins.parsers._reading import UNREAD, Scan, json_or_text

FIGURES = by_name(
    seconds("mean", "Mean time of a run"),
    seconds("stddev", "Its standard deviation"),
    seconds("median", "JSON only: median time"),
    seconds("min", "Quickest run"),
    seconds("max", "Slowest run"),
    seconds("user", "Mean CPU time in the program"),
    seconds("system", "Mean CPU time in the kernel"),
    count("failed_runs", "lower", "Exits that `-i` ignored; the text shows 1 for any number"),
)
_FAILS = r"Error: (?:Command terminated|The \w+ command terminated|Failed to run)"


def _from_json(documents: Iterator[Any]) -> Iterator[Metric]:
    for document in documents:
        results = document.get("results") if isinstance(document, dict) else None
        namesakes = Namesakes()
        for result in results if isinstance(results, list) else []:
            if not (isinstance(result, dict) and "command" in result):
                continue
            if result.get("mean") is None:
                if result.keys().isdisjoint(FIGURES):  # some other program's results
                    continue
                raise ParseError(f"{result['command']!r} has no mean")
            labels = {"command": result["command"]}
            if parameters := sorted((result.get("parameters") or {}).items()):
                labels["parameters"] = " ".join(f"{name}={value}" for name, value in parameters)
            labels = namesakes.numbered(labels)
            is_lone = len(result.get("times") or ()) == 1  # older versions give it a spread of 0
            for name, figure in FIGURES.items():
                if result.get(name) is not None and not (is_lone and name == "stddev"):
                    yield figure.of(result[name], "", labels, primary=name == "mean")
            if codes := result.get("exit_codes"):
                yield FIGURES["failed_runs"].of(sum(code != 0 for code in codes), "", labels)


_TIME = r"\S+ \S*s"
_LINES = {
    "times": rf" +Time \(.*\): +(?P<mean>{_TIME})(?: \S+ +(?P<stddev>{_TIME}))? +"
    rf"\[User: (?P<user>{_TIME}), System: (?P<system>{_TIME})\]",
    "ignored": " +Warning: Ignoring non-zero exit code",
    "range": rf" +Range \(min .* max\): +(?P<min>{_TIME}) \S+ +(?P<max>{_TIME}) +\S+ runs",
    UNREAD: r" +(?:Time \((?:mean|abs)|Range \(min)",
}


def _from_text(log: Log) -> Iterator[Metric]:
    labels, namesakes = {}, Namesakes()
    end = r" +Range \(min .* runs| +Time \(abs .*\]"
    for kind, match in Scan(log, _LINES, r"Benchmark #?(\d+): (.*)", end, _FAILS, open_ended=True):
        if kind == "start":
            namesakes = Namesakes() if match[1] == "1" else namesakes
            labels = namesakes.numbered({"command": match[2]})
        elif kind in ("times", "ignored"):
            yield FIGURES["failed_runs"].of(int(kind == "ignored"), "", labels)
        for name, printed in match.groupdict().items():
            if printed:
                yield FIGURES[name].of(printed, "", labels, primary=name == "mean")


PARSER = Parser(
    name="hyperfine",
    parse=json_or_text('"results"', _from_json, _from_text, _FAILS),
    clues=[
        *("Benchmark ", "Time (", "Range (", "Ignoring non-zero", " terminated", "Failed to run"),
        '"results"',
    ],
    figures=[*FIGURES.values()],
    description="It reads the text, or the file of `--export-json`. The labels are `command`, "
    "which `--command-name` sets, and in JSON `parameters`. The primary is the first "
    "command's `mean`.",
)
