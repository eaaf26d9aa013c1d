import csv
import io
import json

import pytest
from markdown_it import MarkdownIt

from sweepd.analysis.results import build_results
from sweepd.cli.result_formats import format_results
from sweepd.model.base.errors import Refused
from sweepd.model.metrics.metric import Metric
from sweepd.model.sweep.search import Tune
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
        "file  level  wall_time       95% interval  samples                 ratio",
        "a     6         110 ms  87.5 ms to 138 ms        3                 1.00×  best",
        "a     1         510 ms   486 ms to 535 ms        3  4.64× (3.89 to 5.55)",
        "a     9         200 ms                  -        1                        1 failed",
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


def test_close_figures_get_the_digits_that_tell_them_apart():
    sizes = {"a": 440_037, "b": 440_333}
    samples = [sample({"c": c}, [Metric("size", n, "bytes", "lower")]) for c, n in sizes.items()]
    table = format_results(results(samples * 3, declared=["size"]), "table")
    assert all(each in table for each in ("429.7 KiB", "430.0 KiB", "1.001×"))


def test_a_ratio_is_taken_within_turns():
    samples = [
        sample({"c": c}, cost * (1 + turn), repetition=turn)
        for c, cost in (("a", 1), ("b", 1.5))
        for turn in range(6)
    ]
    second = results(samples)["workloads"][0]["candidates"][1]
    assert [second[key] for key in ("ratio", "ratio_low", "ratio_high")] == [1.5] * 3


@pytest.mark.parametrize("params", [[{}], [{"c": 1}, {"c": 2}]])
def test_each_benchmark_of_a_suite_has_a_row(params):
    suite = [Metric("mean", n + 1, "seconds", "lower", {"test": f"t{n}"}, not n) for n in range(12)]
    table = format_results(results([sample(each, suite) for each in params]), "table")
    rows = [line for line in table.splitlines() if " test=t" in f" {line}"]
    assert len(rows) == 12 * len(params) and "12.0 s" in rows[-1]
    assert ("Only mean{test=t0} ranks, not the other 11" in table) == (len(params) > 1)


def test_a_tuning_states_its_gain_its_limits_and_its_trials():
    def run(x, tps, role, turn=0):
        metrics = [Metric("tps", tps, "1/s", "higher"), seconds(x / 100, "p99")]
        return sample({"x": x}, metrics, role=role, repetition=turn)

    tune = Tune(space={"x": [1, 2, 3]}, constraints={"p99": {"max": 0.02}}, baseline={"x": 1})
    samples = [run(x, 111 * x, "trial") for x in (1, 2, 3)]
    samples += [run(x, v + n, "leader", n + 2) for x, v in ((1, 300), (2, 500)) for n in (-1, 0, 1)]
    table = format_results(results(samples, tune=tune, objective="tps"), "table")
    assert "tps: +67%, better than the baseline (95% interval: +66.1% to +67.2%)." in table
    assert "Constraints: p99 at most 20.0 ms." in table
    assert "2 x=3 333/s 30.0 ms violates p99" in " ".join(table.split())


def test_the_table_of_an_unfinished_comparison_names_its_builds():
    base, head = "a" * 40, "b" * 40
    found = results(
        [sample({}, 1, role="base", build=base), sample({}, 2, role="head", build=head)]
    )
    found["build_labels"] = {base: {"name": "main", "subject": "Fix it", "date": "2026-03-01"}}
    assert "main (aaaaaaaaaaaa, 2026-03-01: Fix it)" in format_results(found, "table")
    assert base in format_results(found, "csv")
