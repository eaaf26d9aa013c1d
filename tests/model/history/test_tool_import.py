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
        ({"entries": {"A": [entry("a", 1, "go", "fast", "ns")]}}, "A.0.benches.0: value"),
        ({"entries": {"A": [entry("a\nb", 1, "go", 1, "ns")]}}, "build must be one line"),
        (asv({"time_a": {"result": [1], "params": [["1", "2"]]}}), "do not match its parameters"),
        (asv({"time_a": float("inf")}), "holds no results"),
    ],
)
def test_a_file_with_nothing_to_import_is_refused(data, message):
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


def series_of(data):
    left_out, found = [], {}
    for row in read_tool_history(json.dumps(data), "old.json", {}, left_out=left_out):
        if row.values:
            name = " ".join([row.metric.name, *(f"{k}={v}" for k, v in row.params.items())])
            found.setdefault(name, []).extend(row.values)
    return found, left_out


def action(*entries):
    def stored(tool, benches):
        rows = [dict(zip(("name", "value", "extra"), each, strict=False)) for each in benches]
        return {"commit": {"id": "a"}, "tool": tool, "benches": rows}

    return {"entries": {"Benchmark": [stored(tool, benches) for tool, *benches in entries]}}


def folder(*files, **benchmarks):
    return {
        "files": {f"{at}.json": each for at, each in enumerate(files)},
        "benchmarks": benchmarks,
    }


def cases(values, axis):
    return {"t": {"result": values, "params": [axis]}}


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (action(("cargo", ("f", 1), ("f", 9))), {"f nth=1/2": [1], "f nth=2/2": [9]}),
        (action(("cargo", ("f", None), ("f", 9))), {"f nth=2/2": [9]}),
        (action(("cargo", ("f", 1)), ("catch2", ("f", 9))), {"f": [1], "f tool=catch2": [9]}),
        (
            action(("go", ("f", 1), ("f - B/op", 5), ("f", 2), ("g", 3), ("f", 9))),
            {"f nth=1/2": [1, 2], "f nth=2/2": [9], "f - B/op": [5], "g": [3]},
        ),
        (
            action(("go", ("f", 1, "7 times"), ("f", 9, "7 times\n4 procs"))),
            {"f threads=1": [1], "f threads=4": [9]},
        ),
        (
            asv(cases([1, 9], ["<f at 0x1>", "<f at 0x2>"])),
            {"t param1=<f> (0)": [1], "t param1=<f> (1)": [9]},
        ),
        (asv(cases([1, 9], ["1", "'1'"])), {"t param1=1": [1], "t param1='1'": [9]}),
        (
            folder(asv(cases([1], ["x"]), env_name="py"), t={"param_names": ["env"]}),
            {"t env=py env_=x": [1]},
        ),
        (
            folder(asv({"t": 1}, python="2.7"), asv({"t": 9}, python="3.4")),
            {"t python=2.7": [1], "t python=3.4": [9]},
        ),
        (
            folder(*(asv({"t": n}, date=n, benchmark_version={"t": n // 2}) for n in (1, 2, 3))),
            {"t": [2, 3]},
        ),
    ],
)
def test_things_that_differ_are_never_pooled(data, expected):
    assert series_of(data)[0] == expected


@pytest.mark.parametrize(
    ("data", "reasons"),
    [
        (action(("go", ("t", 1), ("u", None), ("v", "n/a"), ("", 2))), 3),
        (folder(asv(cases([None], ["1", "2"])), asv({"t": 1, "u": float("inf"), "v": "x"})), 0),
        (folder(asv(cases([5], ["1", "2"])), "is not valid JSON", {}, asv({"t": 1})), 3),
    ],
)
def test_a_part_that_cannot_be_used_does_not_cost_the_rest(data, reasons):
    found, left_out = series_of(data)
    assert (found, len(left_out)) == ({"t": [1]}, reasons)
