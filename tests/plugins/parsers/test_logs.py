"""Each log gives the figures that stand in it. SWEEPD_EXTRA_LOGS names a folder of more logs."""

import json
import os
from pathlib import Path

import pytest

from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.metrics.rules import Selector
from sweepd.plugin import ParseError, quantity
from tests.support.parser_logs import EXPECTED, LOGS, PARSER_NAMES, case_name, logs_of, parse

FOLDERS = [LOGS, *map(Path, filter(None, [os.environ.get("SWEEPD_EXTRA_LOGS")]))]
LABELLED = [file for folder in FOLDERS for file in sorted(folder.glob("*/*.expected.json"))]


def exactly(value):
    return pytest.approx(value, rel=1e-9, abs=0)


def test_every_parser_has_logs_and_every_folder_has_expectations():
    assert sorted(installed_plugins().parsers.items) == PARSER_NAMES
    assert len(PARSER_NAMES) == 28
    assert all(any(folder.glob("*/*.expected.json")) for folder in FOLDERS)


@pytest.mark.parametrize("file", LABELLED, ids=case_name)
def test_labelled_log(file):
    expected = json.loads(file.read_text())
    log = file.with_name(file.name.replace(".expected.json", ".log"))
    if "error" in expected:
        with pytest.raises(ParseError) as refusal:
            parse(file.parent.name, log)
        assert "no result" not in str(refusal.value), "the reason should be the run's own"
        assert refusal.value.__cause__ is None
        return
    metrics = parse(file.parent.name, log)
    for value in expected["values"]:
        among = [each for each in metrics if each.primary or value["what"] != expected["primary"]]
        wanted = exactly(value["value"]), value["unit"], value["better"]
        assert wanted in [(each.value, each.unit, each.better) for each in among], value["what"]


@pytest.mark.parametrize("case", EXPECTED)
def test_log_with_other_options(case):
    parser, log, expected = case.partition("/")[0], LOGS / f"{case}.log", EXPECTED[case]
    if "error" in expected:
        with pytest.raises(ParseError, match=expected["error"]):
            parse(parser, log)
        return
    metrics = parse(parser, log)
    for position, (selector, text) in enumerate(expected["figures"].items()):
        [metric] = filter(Selector.parse(selector).matches, metrics)
        value, unit = quantity(*text.split())
        assert (metric.value, metric.unit, metric.primary) == (exactly(value), unit, position == 0)


# Any flat object is the json parser's, whoever printed it.
@pytest.mark.parametrize("parser", [name for name in PARSER_NAMES if name != "json"])
def test_another_tools_log_is_refused(parser):
    for other in set(PARSER_NAMES) - {parser}:
        for log in logs_of(other, good=True):
            with pytest.raises(ParseError) as refusal:
                parse(parser, log)
            assert refusal.value.__cause__ is None, other


@pytest.mark.parametrize(
    "case",
    [
        *("coremark/written-valid", "fio/three-jobs", "fio/json", "gloo/allreduce-sweep"),
        *("gromacs/water", "go-bench/count", "go-bench/json", "cargo-bench/libtest"),
        *("iperf3/parallel", "iperf3/json", "iperf3/written-json-stream", "linpack/two-sizes"),
        *("megatron/written-run", "mlperf/offline", "mlperf/multi-stream-detail", "wrk/errors"),
        *("pgbench/tpcb", "perf-stat/default", "pytest-benchmark/table", "redis-benchmark/set"),
        *("stress-ng/two-stressors", "sysbench/fileio", "time/gnu-verbose", "tpcc/written-run"),
    ],
)
def test_a_report_with_an_ending_is_refused_or_right_wherever_it_is_cut(case):
    parser, log = case.partition("/")[0], (LOGS / f"{case}.log").read_bytes()
    whole = parse(parser, log)
    lines = log.splitlines(keepends=True)
    for kept in range(len(lines)):
        try:
            metrics = parse(parser, b"".join(lines[:kept]))
        except ParseError:
            continue
        # perf prints its user and system times after the line that ends the counters.
        assert metrics == (whole[: len(metrics)] if parser == "perf-stat" else whole), lines[kept]


def test_a_table_that_ends_in_half_a_row_is_refused():
    log = (LOGS / "osu/bandwidth.log").read_bytes()
    with pytest.raises(ParseError, match="cut off in the middle of a line"):
        parse("osu", log[: log.index(b"524288") + 3])


def test_a_second_run_that_is_cut_off_does_not_fall_back_on_the_first():
    log = (LOGS / "wrk/latency.log").read_bytes()
    with pytest.raises(ParseError, match="cut off"):
        parse("wrk", log + log[:200])


@pytest.mark.parametrize("case", ["pgbench/tpcb", "iperf3/tcp", "hyperfine/one-run", "fio/json"])
def test_a_last_line_that_is_plainly_whole_needs_no_newline(case):
    parser, log = case.partition("/")[0], (LOGS / f"{case}.log").read_bytes()
    assert parse(parser, log.rstrip()) == parse(parser, log)


def test_fio_totals_a_group_of_different_jobs_and_tells_equal_names_apart():
    log = (LOGS / "fio/three-jobs.log").read_bytes()
    mixed = {m.name: m for m in parse("fio", log.replace(b"\nrd: (groupid", b"\nx: (groupid", 1))}
    assert mixed["total_read_bandwidth"].value == exactly(2072 * 2**20)
    regrouped = parse("fio", log.replace(b"groupid=0", b"groupid=1", 1))
    assert [m.labels["group"] for m in regrouped if m.name == "read_iops"] == ["1", "0"]


def test_a_primary_that_is_not_finite_is_an_error():
    with pytest.raises(ParseError, match="inf is not a finite number"):
        parse("redis-benchmark", b"GET: inf requests per second, p50=0.1 msec\n")


def test_older_sysbench_prints_a_unit_after_each_latency():
    log = (LOGS / "sysbench/cpu.log").read_bytes()
    assert parse("sysbench", log.replace(b" 1.78\n", b" 1.78ms\n")) == parse("sysbench", log)


def test_the_heading_of_osu_ibarrier_has_no_hash():
    log = b"# OSU MPI Non-blocking Barrier\n\n   Overall(us)   Overlap(%)\n   89.5   50.0\n"
    assert [metric.value for metric in parse("osu", log)] == [89.5e-6, 0.5]


def test_gnu_time_after_output_that_no_newline_ends():
    log = (LOGS / "time/gnu-default.log").read_bytes()
    assert parse("time", log.replace(b"\n", b" in all", 1)) == parse("time", log)
