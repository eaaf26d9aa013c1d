"""Items for a spreadsheet, and their tests by name."""

import json
import tempfile
from collections.abc import Iterable, Iterator

from sweepd.analysis.formats.sheets import (
    Style,
    csv_lines,
    markdown_text,
    param_headings,
    printable,
)
from sweepd.cli.common import warn
from sweepd.model.base.values import Json, label

MAX_METRIC_COLUMNS = 200
TESTS_TO_PRINT = 50
_BEFORE = ["run", "index", "build"]
_AFTER = ["repetition", "phase", "cached", "attempts", "reason"]


def items_as_csv(run: int, items: Iterable[Json]) -> Iterator[str]:
    """A row for each. The columns are known only after the last, so the rows wait in a file."""
    names: dict[str, None] = {}
    titles: dict[str, bool] = {}
    with tempfile.TemporaryFile("w+") as spool:
        for item in items:
            names |= dict.fromkeys(item["params"])
            titles |= {_title(metric): bool(metric["labels"]) for metric in item["metrics"]}
            values = {_title(metric): metric["value"] for metric in item["metrics"]}
            facts = item | {"run": run, "attempts": len(item["attempts"])}
            cells = [[facts[key] for key in keys] for keys in (_BEFORE, _AFTER)]
            print(json.dumps([*cells, item["params"], values]), file=spool)
        metrics = sorted(titles, key=titles.__getitem__)[:MAX_METRIC_COLUMNS]
        if left_out := len(titles) - len(metrics):
            warn(f"{left_out} more metrics have no column; --json has them")
        taken = [*_BEFORE, *_AFTER]
        headings = [f"metric.{title}" if title in taken else title for title in metrics]
        header = [*_BEFORE, *param_headings(list(names), taken + headings), *_AFTER, *headings]
        spool.seek(0)
        rows = (
            [*before, *map(params.get, names), *after, *map(values.get, metrics)]
            for before, after, params, values in map(json.loads, spool)
        )
        yield from csv_lines(header, rows)


def _title(metric: Json) -> str:
    labels = ",".join(f"{name}={value}" for name, value in metric["labels"].items())
    return str(metric["name"]) + f"{{{labels}}}" * bool(labels)


def named_tests(tests: Json, style: Style = "table") -> str:
    escape, bullet = (markdown_text, "- ") if style == "markdown" else (printable, "  ")
    lines = []
    for kind in ("failed", "flaky"):
        if found := tests[kind]:
            lines += ["", f"{kind.capitalize()} tests ({len(found)}):"]
            lines += [bullet + escape(_test_line(test)) for test in found[:TESTS_TO_PRINT]]
    if max(len(tests["failed"]), len(tests["flaky"])) > TESTS_TO_PRINT or not tests["is_whole"]:
        lines += ["", "There may be more; `sweepd results RUN --format junit` has them all."]
    return "\n".join(lines[1:])


def _test_line(test: Json) -> str:
    name = ".".join(filter(None, [test["classname"], test["name"]]))
    where = f"item {test['index']} {label(test['params'])}".strip()
    return ": ".join(filter(None, [f"{name} ({where})", test["message"]]))
