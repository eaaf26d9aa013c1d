"""Logs that several pods printed."""

import pytest

from sweepd.engine.services.extraction.reading import Request, read_metrics
from sweepd.model.base.errors import ParseError
from sweepd.model.metrics.rules import MetricRule, ParsingRules
from sweepd.plugin import LogPart

RATE = r"rate (\S+)"


def read(logs, parser=None, **rules):
    parts, start = [], 0
    for number, log in enumerate(logs):
        parts.append(LogPart(start, start + len(log), {"pod": str(number)}, f"node{number}"))
        start += len(log)
    parsing = ParsingRules(parser, {name: MetricRule(**rule) for name, rule in rules.items()})
    return read_metrics(Request(parsing, "".join(logs).encode(), None, {}, parts))


def figures(metrics):
    return [(dict(metric.labels), metric.host, metric.value) for metric in metrics]


def test_each_pod_that_prints_a_figure_has_its_own_with_its_host():
    found = read(["listening\n", "rate 1\nrate 10\n", "rate 100\n"], rate={"regex": RATE})
    assert figures(found) == [({"pod": "1"}, "node1", 10), ({"pod": "2"}, "node2", 100)]


@pytest.mark.parametrize(("pick", "value"), [("sum", 110), ("mean", 55), ("min", 10), ("max", 100)])
def test_a_pick_combines_the_pods(pick, value):
    found = read(["rate 10\n", "rate 100\n"], rate={"regex": RATE, "pick": pick})
    assert figures(found) == [({}, "", value)]


def test_a_parsers_figures_are_summed_under_each_of_their_own_labels():
    logs = [f"BenchmarkA\t1\t{n} ns/op\nBenchmarkB\t1\t{2 * n} ns/op\n" for n in (10, 100)]
    apart = read(["a server\n", *logs], "go-bench")
    [name] = {metric.name for metric in apart if metric.primary}
    assert [metric.labels["pod"] for metric in apart if metric.name == name] == [*"1122"]
    summed = [each for each in read(logs, "go-bench", **{name: {"pick": "sum"}}) if not each.host]
    assert [metric.value for metric in summed] == pytest.approx([110e-9, 220e-9])
    assert summed[0].primary


def test_sum_adds_the_occurrences_in_a_plain_log():
    rules = ParsingRules(None, {"rate": MetricRule(regex=RATE, pick="sum")})
    assert figures(read_metrics(Request(rules, b"rate 1\nrate 2\n", None, {}))) == [({}, "", 3)]


@pytest.mark.parametrize(
    ("logs", "reason"),
    [
        (["rate 10\n", "rate nan\n"], "^pod 1: metric rate: "),
        (["rate 10s\n", "rate 1MB\n"], "its values are in bytes and seconds"),
        (["quiet\n", "quiet\n"], "nothing in the log matches"),
    ],
)
def test_no_sum_is_made_of_wrong_figures_or_of_none(logs, reason):
    with pytest.raises(ParseError, match=reason):
        read(logs, rate={"regex": RATE, "pick": "sum"})
