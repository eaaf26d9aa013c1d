"""What `history` writes is read back, and a tool's history is taken as the tool takes it."""

import json

import pytest

from tests.support.daemon import Daemon


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("import")).start() as daemon:
        yield daemon


def described(daemon, name):
    keys = ("executor", "set", "params", "metric", "unit", "better")
    return [
        ([each[key] for key in keys], [(p["build"], p["median"]) for p in each["points"]])
        for each in daemon.json("history", name)["series"]
    ]


def exported(daemon, name):
    return daemon.write(f"{name}.csv", daemon.cli("history", name, "--format", "csv").stdout)


def test_a_history_reads_back_into_its_own_series(shared):
    sweep = """
    script = "echo n=3"
    vars.mode = "a"
    matrix.opt = ["-O2", "", " =x", "a\\tb"]
    matrix.unit = ["u"]
    matrix.Better = ["b"]
    matrix.executor = ["e"]
    metrics.n.regex = 'n=(\\S+)'
    """
    for mode in ("x y", "z"):
        shared.cli("run", shared.write("own.toml", sweep), "--set", f"mode={mode}", "--build", "v")
    before = described(shared, "own")
    assert shared.json("import", "own", exported(shared, "own"))["created"] == []
    assert described(shared, "own") == before
    assert "several" in shared.cli("import", "own", "own.csv", "--set", "a=b", status=2).stderr


def test_its_own_csv_leaves_a_history_its_samples(shared):
    rows = "build,metric,value\nv1,t,1ms\nv1,t,2.1ms\nv1,t,2.2ms\nv1,t,9ms\n"
    shared.cli("import", "kept", shared.write("kept.csv", rows))
    sweep = "script = 'echo t=3ms'\nrepetitions = 2\nmetrics.t.regex = 't=(.+)'"
    shared.cli("run", shared.write("kept.toml", sweep), "--build", "v2")
    before = shared.json("history", "kept")["series"]
    shared.cli("import", "kept", exported(shared, "kept"))
    assert shared.json("history", "kept")["series"] == before
    shared.cli("import", "kept", shared.write("mended.csv", "build,metric,value\nv1,t,5s\n"))
    assert shared.json("history", "kept", "--metric", "t")["series"][0]["points"][0]["median"] == 5


def test_a_copy_has_the_same_builds_in_the_same_order(shared):
    rows = "build,metric,value,opt\n-1,z,5,-O2\nv2,z,6,-O2\nv2,a,7,'-a b'\nv3,a,8,'-a b'\n"
    shared.cli("import", "first", shared.write("first.csv", rows))
    head, *rows = shared.cli("history", "first", "--format", "csv").stdout.splitlines()
    by_metric = sorted(rows, key=lambda row: row.split(",")[1])
    shared.cli("import", "copy", shared.write("copy.csv", "\n".join([head, *by_metric])))
    assert sorted(described(shared, "copy"), key=str) == sorted(described(shared, "first"), key=str)
    assert {each[0][2]["opt"] for each in described(shared, "copy")} == {"-O2", "'-a b'"}


def test_another_unit_in_the_actions_file_starts_another_series(shared):
    entries = [
        {"commit": {"id": build}, "benches": [{"name": "f", "value": 2, "unit": unit}]}
        for build, unit in (("a", "ms"), ("b", "ops/sec"), ("c", ""))
    ]
    file = shared.write("data.js", json.dumps({"entries": {"Benchmark": entries}}))
    assert [shared.json("import", "units", file)["series"] for _ in range(2)] == [3, 3]
    before = described(shared, "units")
    assert sorted(points for _, points in before) == [[("a", 0.002)], [("b", 2)], [("c", 2)]]
    shared.cli("import", "units", exported(shared, "units"))
    assert described(shared, "units") == before


def test_an_edit_to_an_asv_benchmark_takes_back_what_was_imported_of_it(shared):
    def add(build, seconds, version):
        shared.write("results/benchmarks.json", json.dumps({"time_a": {"version": version}}))
        result = {"result_columns": ["result", "version"], "commit_hash": build}
        result["results"] = {"time_a": [[seconds], version], "time_b": [[1]]}
        return shared.write(f"results/box/{build}.json", json.dumps(result))

    shared.write("results/box/machine.json", "{}")
    old = add("a", 1, "old")
    shared.cli("import", "edited", "results")
    add("b", 9, "new")
    for given in ("results", old):
        said = shared.cli("import", "edited", given).stderr
        assert "time_a: 1 results are of another version" in said
        found = sorted(points for _, points in described(shared, "edited"))
        assert found == [[("a", 1), ("b", 1)], [("b", 9)]]
