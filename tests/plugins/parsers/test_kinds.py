"""The kinds of misreading that every parser must avoid, on real logs that are then changed."""

import json
import random
import re

import pytest

from sweepd.engine.services.extraction.prefixes import read_unwrapped
from sweepd.model.metrics.rules import Selector
from sweepd.plugin import Log, Metric, ParseError
from tests.support.parser_logs import LOGS, PARSER_NAMES, logs_of, parse

PREFIXES = [
    *(b"[info] ", b"bench-1  | ", b"[1,0]<stdout>:", b"[pod/bench-x7/main] ", b" 0: ", b"[rank0]:"),
    *(
        b"#12 3.456 ",
        b"node7: ",
        b"host bench[312]: ",
        b"case 1\t",
        b"     [java] ",
        b"app:bench: ",
    ),
    *(b"bench-1  | [info] ", b"bench-1  | 2031-05-06T07:08:09.123456789Z "),
    *(b"07:08:09 ", b"07:08:09 web.1  | ", b"07:08:09,120 [main] [INFO ] ", b"INFO:root:", b"> "),
    *(b"(Worker pid=12) ", b"[CI/bench it]   | ", b"[   12.345678] ", b"==> box: ", b"[box] out: "),
    *(b"I0506 07:08:09.123456   12 run.py:7] ", b"2031-05-06T07:08:09.123456Z 01O "),
]


def prefixed(log, prefix):
    return b"".join(prefix + line for line in log.splitlines(keepends=True))


def figures(parser, log):
    return {str(Selector(each.name, each.labels)): each.value for each in parse(parser, log)}


def log_of(case):
    return (LOGS / f"{case}.log").read_bytes()


@pytest.mark.parametrize("parser", PARSER_NAMES)
def test_a_wrappers_prefix_changes_nothing(parser):
    chance = random.Random(parser)
    for log in logs_of(parser, good=True):
        for prefix in chance.sample(PREFIXES, 3):
            assert parse(parser, prefixed(log, prefix)) == parse(parser, log), prefix
    for log in logs_of(parser, good=False):
        with pytest.raises(ParseError):
            parse(parser, prefixed(log, chance.choice(PREFIXES)))


def test_a_name_that_looks_like_a_prefix_is_kept():
    log = b"parse: small time: [1 ms 2 ms 3 ms]\nFound 2 outliers\n"
    assert parse("criterion", log)[0].labels == {"benchmark": "parse: small"}


def test_only_one_of_several_sources_may_hold_results():
    log, other = log_of("wrk/latency"), prefixed(b"ready\n" * 50, b"db-1  | ")
    assert parse("wrk", other + prefixed(log, b"load-1  | ")) == parse("wrk", log)
    with pytest.raises(ParseError, match="under both"):
        parse("wrk", prefixed(log, b"0: ") + prefixed(log, b"1: "))
    with pytest.raises(ParseError, match="unable to connect"):
        parse("wrk", prefixed(log, b"0: ") + b"unable to connect\n")


def test_a_go_package_is_read_under_a_prefix_that_only_some_lines_have():
    log = log_of("go-bench/count")
    assert parse("go-bench", b"building\n" * 50 + prefixed(log, b"0: ")) == parse("go-bench", log)


@pytest.mark.parametrize("bare", [b"", b"result\n"])
def test_a_prefix_on_a_long_log_costs_one_more_reading(bare):
    readings = []

    def read(log):
        readings.append(log)
        return [Metric("n", 1, "count", None) for line in log.lines() if line == "result"]

    log = prefixed(b"step: done\nwait\n" * 20 + (b"" if bare else b"result\n"), b"[INFO] ") + bare
    assert read_unwrapped(read, Log(log)) and len(readings) == 2


TABLES = [
    *("cargo-bench/libtest", "criterion/throughput", "gloo/allreduce-sweep", "go-bench/count"),
    *("osu/bandwidth", "pytest-benchmark/table", "stress-ng/two-stressors", "linpack/two-sizes"),
    *("redis-benchmark/set", "tpcc/written-run", "gromacs/water"),
]


@pytest.mark.parametrize("case", TABLES)
def test_a_row_that_loses_a_cell_is_an_error_or_changes_nothing(case):
    parser, log = case.partition("/")[0], log_of(case)
    whole, refusals = figures(parser, log), 0
    cells = list(re.finditer(rb"(?<=[ \t\[])\d[\d,]*\.\d+(?=[ \t\n])", log))
    for cell in random.Random(0).sample(cells, min(len(cells), 60)):
        try:
            found = figures(parser, log[: cell.start()] + log[cell.end() :])
        except ParseError:
            refusals += 1
        else:
            assert found == whole, log[: cell.end()].splitlines()[-1]
    assert refusals


GO = "goos: linux\npkg: m/{}\nBenchmarkPack-2\t1000\t{} ns/op\nPASS\n"
CARGO = "   Running benches/{}.rs (deps/x-1)\ntest pack ... bench: {} ns/iter (+/- 1)\n"
OSU = "# OSU MPI {} Test v7.3\n# Size  Latency (us)\n8       {}\n"
JUNIT = '<testsuite name="{}"><testcase name="pack" classname="K" time="{}"/></testsuite>\n'
HYPERFINE = '{{"results": [{{"command": "x", "parameters": {{"rev": "{}"}}, "mean": {}}}]}}\n'


@pytest.mark.parametrize(
    ("parser", "report"),
    [
        ("go-bench", GO),
        ("cargo-bench", CARGO),
        ("osu", OSU),
        ("junit", JUNIT),
        ("hyperfine", HYPERFINE),
    ],
)
def test_a_namesake_before_or_after_leaves_a_benchmark_as_it_was(parser, report):
    own, other = report.format("own", 100).encode(), report.format("other", 7).encode()
    alone = {key: value for key, value in figures(parser, own).items() if "{" in key}
    for log in (own + other, other + own):
        found = figures(parser, log)
        assert alone and alone.items() <= found.items()
        assert sum("{" in key for key in found) == 2 * len(alone)


PYTEST = "Name (time in ms)     Min    Mean  Rounds\n{}Legend:\n"
GOOGLE = (
    "Running ./{}\nRun on (2 X 3 MHz)\nBenchmark  Time  CPU  Iterations\nBM_a  {} ns  5 ns  9\n"
)
JMH = "Benchmark  (n)  Mode  Cnt  Score  Error  Units\n"
JMH_ROW = "A.a  1  avgt  3  4.0 ± 1.0  ms/op\n"
PERF = " Performance counter stats for 'x':\n{}   0.5 seconds time elapsed\n"
K6 = "  data_sent...: 1 kB 1 kB/s\n  iterations...: 5 5/s\n"
STRESS = "stressor  bogo ops\ncpu  9 1.00 1.00 0.00 9.00 9.00\n"


@pytest.mark.parametrize(
    ("parser", "log", "said"),
    [
        (
            "pytest-benchmark",
            PYTEST.format("a  1.0000  1.1000  3\na  9.0000  9.1000  3\n"),
            "-json",
        ),
        ("google-benchmark", GOOGLE.format("x", 5) + GOOGLE.format("y", 7), "called 'BM_a'"),
        ("google-benchmark", GOOGLE.format("x", 5) + "BM_b   7 ns   7 ns\n", "cannot be read"),
        ("go-bench", GO.format("p", 5) + "BenchmarkB-2 5 ns/op\n", "cannot be read"),
        ("jmh", JMH + "A.a  1  avgt  3  ≈ 10⁻⁴  ms/op\n", "too small for its unit"),
        ("jmh", JMH + "A.a  1  2  avgt  3  4.0 ± 1.0  ms/op\n", "cannot be read"),
        ("jmh", JMH + JMH_ROW + "A.b  1  avgt  3        ms/op\n", "cannot be read"),
        ("jmh", JMH + JMH_ROW + "A.b  1  avgt  3  ± 1.0  ms/op\n", "cannot be read"),
        ("jmh", JMH + JMH_ROW + "A.b  1  avgt           ms/op\n", "cannot be read"),
        ("go-bench", GO.format("p", 5) + "BenchmarkB\t5\t7 hits/op 3\n", "cannot be read"),
        ("google-benchmark", GOOGLE.format("x", 5)[:-1] + " a-b=1 a_b=2\n", "two figures"),
        ("json", '{"a": {"Hit": {"value": 1}, "hit": {"value": 2}}}\n', "two figures"),
        ("k6", K6 + "  lost...: 5 2/s\n  lost_rate...: 10% 1 out of 10\n", "two figures"),
        ("json", '{"loss": 2}\n{"loss": "n/a"}\n', "last loss is not a number"),
        (
            "hyperfine",
            '{"results": [{"command": "a", "mean": null}, {"command": "b", "mean": 2}]}\n',
            "'a' has no mean",
        ),
        ("perf-stat", PERF.format("CPU0    5      cs\n"), "ask perf for totals"),
        ("perf-stat", PERF.format("    1,000      cycles      web\n"), "cannot be read"),
        ("perf-stat", "5,,cs,130,100.00,,\n,,faults,130,100.00,,\n", "cannot be read"),
        ("redis-benchmark", '"SET","100.0","0.1","0.1"\n', "cannot be read"),
        ("pytest-benchmark", PYTEST.format("a  1.0000  1.1000  3\nb  nan  nan  3\n"), "be read"),
        ("junit", JUNIT.format("s", "1,024"), "decimal comma or a thousands separator"),
        (
            "json",
            '{"loss": 2, "step": 1}\n{"loss": null, "step": 2}\n',
            "last loss is not a number",
        ),
    ],
)
def test_what_cannot_be_told_is_refused_with_the_cause(parser, log, said):
    with pytest.raises(ParseError, match=said):
        parse(parser, log.encode())


WRK = """Running 10s test @ http://127.0.0.1:8000
    Latency     0.00us    0.00us   0.00us    -nan%
  40 requests in 10.00s, 70.00KB read
Requests/sec:   4.00
Transfer/sec:      7.00KB
"""
TWICE = "Benchmark {}: x\n  Time (abs ≡):  {} ms  [User: 1.0 ms, System: 1.0 ms]\n"


@pytest.mark.parametrize(
    ("parser", "log", "selector", "values"),
    [
        (
            "go-bench",
            "BenchmarkA-2 \t..  5\t 3 ns/op\nBenchmarkB\n.BenchmarkB-2\t 5\t 1 ns/op\n",
            "time_per_op",
            [3e-9, 1e-9],
        ),
        ("go-bench", "BenchmarkA\t5\t3 ns/op\t90 %hit\t7 hit\n", "hit", [90, 7]),
        ("cargo-bench", "test a ... bench: 1,800 cycles/iter (+/- 12)\n", "cycles", [1800]),
        ("criterion", "a time: [1.5 cycles 2.5 cycles 3.5 cycles]\n", "cycles", [2.5]),
        ("hyperfine", TWICE.format(1, "10.0") + TWICE.format(2, "50.0"), "mean", [0.01, 0.05]),
        (
            "jmh",
            JMH + "A.a  1  avgt  3  ≈ 10⁻⁴  ms/op\nA.b  1  avgt  3  4.0 ± 1.0  ms/op\n",
            "time",
            [0.004],
        ),
        ("junit", JUNIT.format("s", "1,024") + JUNIT.format("t", "0.5"), "test_time", [1024, 0.5]),
        ("junit", JUNIT.format("s", "1,024") + JUNIT.format("t", "0,5"), "test_time", [1.024, 0.5]),
        ("junit", JUNIT.format("s", ""), "suite_time", []),
        ("wrk", WRK, "latency_mean", []),
        ("wrk", WRK.replace("0.00us", "2.00us").replace("%", "%\n 99%  0.00us"), "latency_p99", []),
        ("stress-ng", STRESS + "rdrand  0 0.00 0.00 0.00 0.00 0.00\n", "ops_per_second", [9]),
        ("stress-ng", STRESS + "cpu  4 1.00 1.00 0.00 4.00 4.00\n", "ops_per_second", [9, 4]),
        ("k6", K6 + "  checks...: 0.00% ✓ 0 ✗ 0\n", "checks", []),
        ("k6", K6 + "  my-hits...: 7 2/s\n", "my_hits", [7]),
        (
            "megatron",
            " iteration 1/ 1 | elapsed time per iteration (ms): 5.0 | TFLOPs: 0.00 |\n",
            "flops_per_gpu",
            [],
        ),
        (
            "perf-stat",
            PERF.format("  100   cycles:u\n  300   cycles:k\n  200   instructions:u\n"),
            "instructions_per_cycle",
            [2],
        ),
        (
            "jmh",
            JMH.replace("(n)", "(benchmark)") + JMH_ROW + JMH_ROW.replace(" 1 ", " 2 "),
            "time",
            [0.004, 0.004],
        ),
        (
            "pytest-benchmark",
            PYTEST.replace("Min", "StdDev").format("a  0.0000  1.1000  1\n"),
            "stddev",
            [],
        ),
        ("json", '{"step": 1, "loss": 2}\n{"step": 2, "loss": null}\n', "loss", []),
    ],
)
def test_odd_but_ordinary_logs(parser, log, selector, values):
    assert [each.value for each in parse(parser, log.encode()) if each.name == selector] == values


@pytest.mark.parametrize(
    ("case", "field"),
    [
        ("wrk/latency", rb"(99%) +\S+"),
        ("wrk/errors", rb"(Socket errors: connect) \d+"),
        ("sysbench/fileio", rb"(read, MiB/s:) +\S+"),
        ("pgbench/tpcb", rb"(latency average =) \S+"),
        ("mlperf/offline", rb"(Samples per second:) \S+"),
    ],
)
def test_a_field_of_a_report_that_loses_its_value_is_an_error(case, field):
    with pytest.raises(ParseError, match="cannot be read"):
        parse(case.partition("/")[0], re.sub(field, rb"\1", log_of(case)))


def test_a_go_benchmark_that_prints_its_own_name_keeps_its_identity():
    log = b"BenchmarkA-2 \tBenchmarkA\nBenchmarkA\n 5\t 3 ns/op\n"
    assert parse("go-bench", log)[0].labels == {"benchmark": "BenchmarkA-2"}


@pytest.mark.parametrize(
    ("other", "own_row", "other_row"),
    [
        ("org.shop.store.K.f", "o.s.cache.K.f", "o.s.store.K.f"),
        ("org.shop.cache.disk.K.f", "K.f", "disk.K.f"),
        ("org.shop.c.K.f", "o.s.cache.K.f", "o.s.c.K.f"),
        ("net.K.f", "org.shop.cache.K.f", "net.K.f"),
    ],
)
def test_a_jmh_benchmark_is_the_same_however_its_table_shortens_it(other, own_row, other_row):
    def log(rows):
        titles = "".join(f"# Benchmark: {title}\n" for title in rows)
        return (titles + JMH + "".join(JMH_ROW.replace("A.a", n) for n in rows.values())).encode()

    alone = figures("jmh", log({"org.shop.cache.K.f": "K.f"}))
    both = log({"org.shop.cache.K.f": own_row, other: other_row})
    assert list(figures("jmh", both).items())[:2] == list(alone.items())
    assert len(figures("jmh", both)) == 4
    assert Selector("time", {"benchmark": own_row}).matches(parse("jmh", both)[0])


def test_jmh_runs_that_differ_only_in_threads_do_not_replace_each_other():
    def as_text(threads):
        return f"# Threads: {threads} threads\n# Benchmark: A.a\n{JMH}{JMH_ROW}"

    def as_json(threads):
        run = {"benchmark": "A.a", "mode": "avgt", "threads": threads}
        return json.dumps([run | {"primaryMetric": {"score": 4, "scoreUnit": "ms/op"}}]) + "\n"

    for report in (as_text, as_json):
        assert parse("jmh", (report(2) + report(2)).encode())
        with pytest.raises(ParseError, match="differ only in their threads"):
            parse("jmh", (report(1) + report(2)).encode())


def test_namesakes_in_a_workspace_stay_apart():
    def log(source, row):
        running = "     Running {} (target/release/deps/{}-{})\n"
        programs = [("one", "0" * 16, 1), ("two" if "lib" in source else "one", "1" * 16, 9)]
        return "".join(
            running.format(source, *at[:2]) + row.format(at[2]) for at in programs
        ).encode()

    row = "test f ... bench: {} s/iter (+/- 0)\n"
    found = figures("cargo-bench", log("unittests src/lib.rs", row))
    assert found["time{benchmark=f,target=src/lib.rs,crate=one}"] == 1
    assert found["time{benchmark=f,target=src/lib.rs,crate=two}"] == 9
    found = figures("cargo-bench", log("benches/one.rs", row))
    assert found["time{benchmark=f,target=benches/one.rs,nth=2}"] == 9
    found = figures("criterion", log("benches/one.rs", "f time: [0 s {} s 9 s]\n"))
    assert (found["time{benchmark=f}"], found["time{benchmark=f,nth=2}"]) == (1, 9)


@pytest.mark.parametrize(
    "speeds",
    [
        "throughput per GPU (TFLOP/s/GPU): 3.0/2.5 | tokens per GPU (tokens/s/GPU): 40.0/35.0 |",
        "compute per GPU (TFLOP/s/GPU): 3.0 (avg 2.5) | tokens/s/GPU inst/harmonic mean: 40.0/35.0",
        "TFLOP/s/GPU: 3.0 | tokens per GPU (tokens/s/GPU): 40.0",
    ],
)
def test_megatrons_forks_give_their_speeds_and_not_their_running_averages(speeds):
    log = f" iteration 1/ 1 | elapsed time per iteration (ms): 2000.0/2100.0 | {speeds}\n"
    expected = {"tokens_per_second_per_gpu": 40, "flops_per_gpu": 3e12, "iteration_time": 2}
    assert figures("megatron", log.encode()) == expected


@pytest.mark.parametrize(
    ("case", "old", "new", "name", "value"),
    [
        (
            "tpcc/written-run",
            b"1260           21.0",
            b"   2            0.0",
            "transaction_rate{transaction=payment}",
            2 / 60,
        ),
        ("gromacs/water", b"1.517", b"0.000", "time_per_ns", 86400 / 15.818),
        ("gromacs/water", b"15.818", b" 0.000", "ns_per_day", 24 / 1.517),
        ("sysbench/cpu", b"1118.03", b"0.00", "events_per_second", 1127 / 1.0074),
        ("stress-ng/cpu-brief", b"1000.64", b"   0.00", "ops_per_second{stressor=cpu}", 1002),
    ],
)
def test_a_figure_that_is_rounded_to_zero_is_worked_out(case, old, new, name, value):
    found = figures(case.partition("/")[0], log_of(case).replace(old, new))
    assert found[name] == pytest.approx(value)


@pytest.mark.parametrize(
    "case", ["jmh/written-table", "wrk/latency", "time/bash-builtin", "redis-benchmark/csv"]
)
def test_a_last_row_that_ends_with_its_unit_needs_no_newline(case):
    parser, log = case.partition("/")[0], log_of(case)
    assert parse(parser, log.rstrip()) == parse(parser, log)


def test_go_rows_whose_tabs_became_spaces():
    log = log_of("go-bench/benchmem")
    assert parse("go-bench", log.expandtabs()) == parse("go-bench", log)


@pytest.mark.parametrize("row", ["1.500000 task-clock (msec)", "1,500,000      task-clock"])
def test_perfs_clock_is_a_time_in_versions_that_print_no_unit(row):
    assert figures("perf-stat", PERF.format(f"   {row}\n").encode())["task_clock"] == 0.0015


def test_fio_is_read_without_bw_bytes_but_not_in_version_2():
    log = log_of("fio/json")
    old = figures("fio", log.replace(b'"bw_bytes"', b'"unknown"'))
    assert old == pytest.approx(figures("fio", log), rel=1e-3)
    with pytest.raises(ParseError, match="this is fio 2"):
        parse("fio", log.replace(b'"fio-3.', b'"fio-2.'))


def test_nvidias_hpl_gives_the_speed_of_all_its_gpus():
    log = (
        b"T/V       N    NB   P   Q   Time      Gflops (   per GPU)\n"
        b"WC0    2048  1024   2   2   0.00   8.000e+03 ( 2.000e+03)\nEnd of Tests.\n"
    )
    assert [(each.name, each.value) for each in parse("linpack", log)] == [
        ("flops", 8e12),
        ("peak_flops", 8e12),
    ]


def test_gpt_neox_gives_its_speed_and_its_loss():
    log = (
        b" samples/sec: 5.000 | iteration 1/ 1 | elapsed time per iteration (ms): 2000.0 |"
        b" approx flops per GPU: 1.5TFLOPS | lm_loss: 7.0E+00 |\n"
    )
    assert figures("megatron", log) == {"flops_per_gpu": 1.5e12, "iteration_time": 2, "loss": 7}
    assert figures("megatron", log.replace(b"TFLOPS", b"GFLOPS"))["flops_per_gpu"] == 1.5e9
    with pytest.raises(ParseError, match="diverged"):
        parse("megatron", log.replace(b"7.0E+00", b"NAN"))


def test_a_jmh_parameter_may_be_empty():
    log = (
        b"Benchmark  (a)  (b)  Mode  Cnt  Score   Error  Units\n"
        b"K.f               x  avgt       1.000           s/op\n"
        b"K.f          x       avgt       2.000           s/op\n"
    )
    found = {(each.labels["a"], each.labels["b"]): each.value for each in parse("jmh", log)}
    assert found == {("", "x"): 1, ("x", ""): 2}


def test_osu_tests_with_other_settings_do_not_replace_each_other():
    log = b"# OSU MPI Rate Test v7.4\n# [ pairs: 1 ]\n# Size     MB/s\n1      2.00\n"
    assert parse("osu", log + log) == parse("osu", log)
    with pytest.raises(ParseError, match="settings differ"):
        parse("osu", log + log.replace(b"pairs: 1", b"pairs: 4"))


def test_gloo_keeps_algorithms_apart_and_gives_no_bandwidth_of_zero():
    log = log_of("gloo/broadcast-one-size")
    with pytest.raises(ParseError, match="each algorithm as an item"):
        parse("gloo", log + log.replace(b"BROADCAST_ONE_TO_ALL", b"ALLREDUCE_RING"))
    found = parse("gloo", log.replace(b"0.116", b"0.000"))
    assert [each.name for each in found if each.primary or "band" in each.name] == ["latency_p50"]


def test_mlperfs_detail_gives_the_latencies_of_queries_and_of_first_tokens():
    def with_entry(log, key):
        entry = {"key": key, "value": 7, "metadata": {"is_error": False}, "n": "mlperf::logging"}
        return log + f":::MLLOG {json.dumps(entry)}\n".encode()

    log = log_of("mlperf/multi-stream-detail")
    of_samples = with_entry(log, "result_99.00_percentile_latency_ns")
    assert parse("mlperf", of_samples) == parse("mlperf", log)
    single = log.replace(b'"MultiStream"', b'"SingleStream"')
    found = figures("mlperf", with_entry(single, "result_first_token_mean_latency_ns"))
    assert found["first_token_mean"] == pytest.approx(7e-9)
