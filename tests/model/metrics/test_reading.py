import pytest

from sweepd.model.base.errors import ParseError
from sweepd.model.metrics import reading
from sweepd.model.metrics.log import Log
from sweepd.model.metrics.rules import MetricRule


def read(log, **keys):
    [metric] = reading.read_rule("m", MetricRule.model_validate(keys), Log(log.encode()))
    return metric.value, metric.unit


@pytest.mark.parametrize(
    ("pick", "value"),
    [("first", 900), ("last", 1100), ("min", 900), ("max", 1500), ("mean", 3500 / 3)],
)
def test_the_occurrence_that_is_picked(pick, value):
    assert read("rate 900\rrate 1500\rrate 1100\n", regex=r"rate (\S+)", pick=pick)[0] == value
    assert read('{"r": [900, 1500]}\n{"x": 1}\n{"r": 1100}', json="r", pick=pick)[0] == value


@pytest.mark.parametrize(
    ("log", "keys", "expected"),
    [
        ("t=950 us", {"unit": "ms"}, (0.00095, "seconds")),
        ("t=950", {"unit": "ms"}, (0.95, "seconds")),
        ("t=1.5 GiB/s", {}, (1.5 * 2**30, "bytes/s")),
        ("t=8 Mbit/s", {"unit": "MB/s"}, (1e6, "bytes/s")),
        ("t=1.5k", {"unit": "1/s"}, (1500, "1/s")),
        ("t=1m30s", {"unit": "ms"}, (90, "seconds")),
        ("t=0,5", {}, (0.5, "count")),
        ("t=1,234", {"decimal": "."}, (1234, "count")),
        ("t=3 ns/day", {"unit": "ns/day"}, (3, "ns/day")),
        ("t=\x1b[1m12\x1b[0m.5\r\n", {}, (12.5, "count")),
        ("t=unknown\nt=4", {}, (4, "count")),
    ],
)
def test_units(log, keys, expected):
    assert read(log, regex="t=(.+)", **keys) == expected


@pytest.mark.parametrize(
    ("log", "regex"),
    [
        ("t=12.5", r"t=(\d+)"),
        ("t=12,5", r"t=(\d+)"),
        ("t=1,234,567", r"t=([\d.]+)"),
        ("t=1.5e-3", r"t=([\d.]+)"),
        ("t=0x1f", r"t=(\d+)"),
        ("t=1:30", r"t=(\d+)"),
        ("t=12\ufffd5", r"t=(\d+)"),
        ("t=125", r"t=(\d\d)"),
        ("12.5 ms", r"(\d+) ms"),
        ("12,5 ms", r"(\d+) ms"),
        ("1e-5 ms", r"([\d.]+) ms"),
        ("took 125 ms", r".*(\d+) ms"),
        ("latency -1 ms", r"([\d.]+) ms"),
    ],
)
def test_part_of_a_number_is_refused(log, regex):
    with pytest.raises(ParseError, match="only part of a number"):
        read(log, regex=regex)


@pytest.mark.parametrize(
    ("log", "regex", "value"),
    [
        ("total,3,5,7", r"total,\d+,(\d+),", 5),
        ("It scored 12.", r"scored (\S+)", 12),
        ("It scored 12.5.", r"scored ([\d.]+)", 12.5),
        ("a=12.5, b=3", r"a=(\S+)", 12.5),
        ("run-7 done", r"(\d+) done", 7),
        ("working...12 left", r"(\d+) left", 12),
        ("Latency\n  avg: 3\n", r"^Latency\n +avg: (\S+)$", 3),
        ("b 4", r"(a|b) (?P<value>\d+)", 4),
    ],
)
def test_a_whole_number_is_read_whatever_stands_beside_it(log, regex, value):
    assert read(log, regex=regex)[0] == value


@pytest.mark.parametrize(
    ("log", "keys", "reason"),
    [
        ("", {"regex": r"t=(\S+)"}, "nothing in the log matches 't="),
        ("a t=fast b", {"regex": r"t=(\S+)"}, "'fast' is not a number \\(in 'a t=fast b'\\)"),
        ("t=nan", {"regex": r"t=(\S+)"}, "not a finite number"),
        ("t=1 t=nan t=2", {"regex": r"t=(\S+)", "pick": "max"}, "not a finite number"),
        ("t=1e999", {"regex": r"t=(\S+)"}, "not a finite number"),
        ("t=1s t=2MB", {"regex": r"t=(\S+)", "pick": "min"}, "in bytes and seconds"),
        ("t=5MB", {"regex": r"t=(\S+)", "unit": "ms"}, "cannot be converted to ms"),
        ("t=5furlongs", {"regex": r"t=(\S+)"}, "not a known unit"),
        ("t=950 us", {"regex": r"t=(\d+)", "unit": "ms"}, "capture the unit too"),
        ("t=1.5k", {"regex": r"t=([\d.]+)"}, "capture the unit too"),
        ("t=1m30s", {"regex": r"t=(\d+m)"}, "only part of a number"),
        ("t=", {"regex": r"t=(\d+)?"}, "not a number"),
        ('{"a": true}', {"json": "a"}, "not a number"),
        ('{"a": NaN}', {"json": "a"}, "not a finite number"),
        ('{"a": null}', {"json": "a"}, "no JSON in the log has a value at 'a'"),
        ('{"a": "x"}', {"json": "sum(a)"}, "'sum\\(a\\)' failed"),
    ],
)
def test_the_reason_that_there_is_no_value(log, keys, reason):
    with pytest.raises(ParseError, match=f"^metric m: .*{reason}"):
        read(log, **keys)


def test_a_function_passes_over_documents_that_lack_its_input():
    log = '{"level": "warn"}\n{"jobs": [{"bw": 1}, {"bw": 2}]}'
    assert read(log, json="sum(jobs[].bw)", unit="KiB/s") == (3072, "bytes/s")


def test_each_match_counts_once_however_the_windows_fall(monkeypatch):
    monkeypatch.setattr(reading, "MAX_MATCH", 1000)
    monkeypatch.setattr("sweepd.model.metrics.log._BLOCK", 700)
    log = "".join(f"rate\n{number}\n" for number in range(20_001))
    assert read(log, regex=r"^rate\n(\d+)$", pick="mean")[0] == 10_000


@pytest.mark.parametrize(
    "regex", [r"^(?P<name>\w+) took (.+)", r"^(?P<name>\w+) (took) (?P<value>.+)"]
)
@pytest.mark.parametrize(("pick", "scan"), [("first", 0.002), ("last", 0.004), ("mean", 0.003)])
def test_a_name_group_gives_a_metric_for_each_name(regex, pick, scan):
    log = Log(b"scan took 2 ms\njoin took 1.5 s\nscan took 4 ms\n")
    found = reading.read_rule("time", MetricRule(regex=regex, pick=pick), log)
    assert [(m.name, m.labels, m.value, m.better) for m in found] == [
        ("time", {"name": "scan"}, scan, "lower"),
        ("time", {"name": "join"}, 1.5, "lower"),
    ]


def test_a_name_may_follow_its_number_or_be_the_only_group():
    assert read("12 rows", regex=r"(\d+) (?P<name>\w+)") == (12, "count")
    assert read("12 rows", regex=r"(?P<name>\d+) rows") == (12, "count")


def test_a_last_null_is_not_replaced_by_an_earlier_value():
    assert read('{"loss": 2}\n{"step": null}\n', json="loss") == (2, "count")
    with pytest.raises(ParseError, match="it is null"):
        read('{"loss": 2}\n{"loss": null}\n', json="loss")


def test_a_rule_that_names_its_figures_passes_over_other_lines_and_takes_a_lone_figure():
    def found(log):
        rule = MetricRule.model_validate({"json": "{name: n, value: v}"})
        return [(each.labels, each.value) for each in reading.read_rule("m", rule, Log(log))]

    assert found(b'{"level": 1}\n{"n": "x", "v": 2}\n{"level": 1}\n') == [({"name": "x"}, 2)]
    assert found(b'{"v": 2}') == [({}, 2)]


def test_a_json_rule_gives_a_figure_for_each_name():
    def named(path, **keys):
        rule = MetricRule.model_validate({"json": path, **keys})
        log = Log(b'{"b": [{"n": "x", "v": [1, 3]}, {"n": 7, "v": [9]}, {"n": "x", "v": [5]}]}')
        return {each.labels["name"]: each.value for each in reading.read_rule("m", rule, log)}

    assert named("b[].{name: n, value: avg(v)}") == {"x": 2, "7": 9, "x (2)": 5}
    assert named("b[].{name: n, value: v}", pick="sum") == {"x": 4, "7": 9, "x (2)": 5}
    assert named("b[].{name: n, value: v[0]}", pick="sum") == {"x": 6, "7": 9}
    with pytest.raises(ParseError, match="neither a number nor a named one"):
        named("b[]")
    with pytest.raises(ParseError, match="it is null"):
        named("b[].{name: n, value: gone}")
