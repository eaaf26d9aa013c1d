import json

import pytest

from sweepd.model.base.errors import Refused
from sweepd.model.history.importing import read_tool_history


def read(data, prefix=""):
    rows = read_tool_history(prefix + json.dumps(data), "old.json", {})
    return [(r.build, str(r.metric), r.params, r.values, r.unit, r.better) for r in rows]


def entry(commit, date, tool, value, unit):
    bench = {"name": "fib", "value": value, "unit": unit, "range": "± 3"}
    return {"commit": {"id": commit}, "date": date, "tool": tool, "benches": [bench]}


def asv(results, **more):
    return {"commit_hash": "a", "results": results, **more}


@pytest.mark.parametrize("prefix", ["", "window.BENCHMARK_DATA = "])
def test_the_actions_suites_are_read_in_order_of_date(prefix):
    entries = {
        "Benchmark": [entry("c", 3, "go", 2, "ns/op\t 4 B/op")],
        "JS": [entry("a", 1, "benchmarkjs", 5, "ops/sec")],
        "Own": [entry("b", 2, "customBiggerIsBetter", 7, "points")],
    }
    assert read({"entries": entries}, prefix) == [
        ("a", "fib", {"suite": "JS"}, [5], "1/s", "higher"),
        ("b", "fib", {"suite": "Own"}, [7], "points", "higher"),
        ("c", "fib", {}, [2e-9], "seconds", "lower"),
    ]


def test_asv_gives_its_samples_and_leaves_out_what_failed_or_was_skipped():
    results = {
        "m.time_a": [[1, None, float("nan"), 4], [["1", "2"], ["'x'", "'y'"]], [[0.5, 1, 2]]],
        "m.peakmem_b": [[9], []],
        "m.time_failed": [None, []],
    }
    assert read(asv(results, result_columns=["result", "params", "samples"])) == [
        ("a", "m.time_a", {"param1": "1", "param2": "x"}, [0.5, 1, 2], "seconds", None),
        ("a", "m.time_a", {"param1": "2", "param2": "y"}, [4], "seconds", None),
        ("a", "m.peakmem_b", {}, [9], "bytes", None),
    ]


def test_asvs_first_format_is_read_too():
    results = {"time_a": 2, "time_b": {"result": [3], "params": [["1"]]}, "time_c": None}
    assert [row[1:4] for row in read(asv(results))] == [
        ("time_a", {}, [2]),
        ("time_b", {"param1": "1"}, [3]),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"benchmarks": []}, "is neither"),
        ({"entries": {}}, "holds no results"),
        ({"entries": {"A": [entry("a", 1, "go", "fast", "ns")]}}, "entries.A.0.benches.0.value"),
        ({"entries": {"A": [entry("a\nb", 1, "go", 1, "ns")]}}, "build must be one line"),
        (asv({"time_a": {"result": [1], "params": [["1", "2"]]}}), "do not match its parameters"),
        (asv({"time_a": float("inf")}), "time_a: needs a name and a finite value"),
    ],
)
def test_one_fault_refuses_the_whole_file(data, message):
    with pytest.raises(Refused, match=f"old.json: .*{message}"):
        read(data)


def test_for_a_suite_asvs_results_get_its_names_and_only_environments_that_differ_stay_apart():
    results = {"m.C.time_a": {"result": [1], "params": [["10"], ["'x'"]]}, "m.peakmem_b": 9}

    def read_files(*envs):
        files = {env: asv(results, env_name=env, params={"machine": "m"}) for env in envs}
        rows = read_tool_history(json.dumps({"files": files}), "results", {}, as_suite=True)
        return [(row.metric.name, row.params, row.unit) for row in rows]

    assert read_files("py311") == [
        ("time", {"benchmark": "m.C.time_a(10, 'x')"}, "seconds"),
        ("peak_rss", {"benchmark": "m.peakmem_b"}, "bytes"),
    ]
    assert read_files("py311", "py312")[-1][1] == {"env": "py312", "benchmark": "m.peakmem_b"}
