import csv
import io
import json

import pytest
from markdown_it import MarkdownIt

from sweepd.analysis.results import build_results
from sweepd.cli.result_formats import format_results
from sweepd.model.base.errors import Refused
from tests.support.samples import sample, seconds

NASTY = [
    "=1+1",
    " @SUM(A1)",
    "-O2",
    "\t+cmd",
    "a|b\nc",
    "\x1b[31mred\x9b\u202e",
    "<img src=x> [l](http://x) **b** _i_ `c` ~~s~~ &amp; \\",
]


def results(samples, **options):
    defaults = {"workload_names": ["file"], "objective": None, "declared": []}
    return build_results(samples, **defaults | {"needs_objective": False} | options)


def nasty():
    return results([sample({"c": text}, [seconds(1), seconds(2, text)]) for text in NASTY])


def test_the_table_puts_the_best_first_and_names_it():
    runs = {1: [0.5, 0.51, 0.52], 6: [0.1, 0.11, 0.12], 9: [0.2, "exit 1"]}
    samples = [sample({"file": "a", "level": k}, v) for k, values in runs.items() for v in values]
    assert format_results(results(samples), "table").splitlines() == [
        "file  level  wall_time       95% interval  samples",
        "a     6         110 ms  87.5 ms to 138 ms        3  best",
        "a     1         510 ms   486 ms to 535 ms        3",
        "a     9         200 ms                  -        1  1 failed",
        "",
        "Best for file=a: level=6 (lower wall_time is better)",
    ]


def test_without_one_objective_each_metric_has_a_row():
    found = results([sample({}, [seconds(1, "a"), seconds(2, "b")])], declared=["a", "b"])
    rows = [line.split()[:2] for line in format_results(found, "table").splitlines()]
    assert rows == [["metric", "median"], ["a", "1.00"], ["b", "2.00"]]


@pytest.mark.parametrize("style", ["table", "markdown", "csv"])
def test_no_control_character_reaches_the_terminal(style):
    assert format_results(nasty(), style).replace("\n", "").isprintable()


def test_csv_holds_no_formula_but_keeps_numbers():
    rows = list(csv.reader(io.StringIO(format_results(nasty(), "csv"))))
    assert len(rows) == len(NASTY) + 1
    assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))]
    found = results([sample({"mean": -3, "on": True}, -1.5)])
    (row,) = csv.DictReader(io.StringIO(format_results(found, "csv")))
    assert (row["params.mean"], row["on"], row["mean"]) == ("-3", "true", "-1.5")


def test_markdown_renders_users_text_as_text():
    tokens = MarkdownIt("js-default", {"html": True}).parse(format_results(nasty(), "markdown"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert NASTY[-1] in [child.content.replace("\u200d", "") for child in inline]
    assert sum(token.type == "tr_open" for token in tokens) == len(NASTY) + 1


def test_json_round_trips():
    assert json.loads(format_results(nasty(), "json")) == nasty()


def test_nothing_is_left_out_in_silence():
    samples = [sample({"file": n}, 1) for n in range(300)]
    assert "100 more workloads" in format_results(results(samples), "table")
    assert len(format_results(results(samples), "csv").splitlines()) == 301
    assert "290 items are left out" in format_results(results(samples, max_points=10), "table")
    with pytest.raises(Refused, match="incomplete"):
        format_results(results(samples, max_points=10), "csv")
