"""`profile` and `--profile`, on a real daemon and real profilers."""

import pytest

from tests.support.daemon import Daemon
from tests.support.needs import need_program
from tests.support.profiled import compiled, need_perf

# The build is the number of turns that `inner` takes.
SWEEP = """
script = './program "$SWEEPD_BUILD" 100000; echo "cost=$SWEEPD_BUILD"'
metrics.cost = { regex = 'cost=(\\d+)', better = "lower" }
min_success_ratio = 1.0
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("profile")).start() as started:
        compiled(started.folder, "-g")
        started.write("bench.toml", SWEEP)
        yield started


def test_compare_names_the_function_and_counts_no_profiled_item(daemon):
    need_program("valgrind")
    arguments = ("bench.toml", 100_000, 300_000, "--profiler", "callgrind")
    answer = daemon.json("compare", *arguments, status=3)
    first, *others = answer["profile"]["functions"]
    assert (first["name"], first["file"], first["unit"]) == ("inner", "program.c", "instructions")
    assert first["head"] == pytest.approx(3 * first["base"], rel=0.001)
    assert 0 < first["low"] <= first["change"] <= first["high"]
    assert not any(each["significant"] for each in others)

    run, [pairs] = answer["run"], [each["pairs"] for each in answer["comparisons"]]
    daemon.post(f"/runs/{run}/reparse", {"text": SWEEP, "path": "bench.toml"})
    [workload] = daemon.get(f"/runs/{run}/results")["workloads"]
    assert [each["samples"] for each in workload["candidates"]] == [pairs, pairs]
    assert [item["metrics"] for item in daemon.items(run)[2 * pairs :]] == [[]] * 6
    assert "| inner | program.c | outer |" in daemon.cli("results", run, "--format=markdown").stdout


def test_one_build_of_a_command(daemon):
    need_perf()
    daemon.write("one.toml", "command = ['./program', '${{ build }}']")
    lines = daemon.cli("profile", "one.toml", 100_000_000, "--max-time=1s").stdout.splitlines()
    assert lines[0].startswith("Profile of 100000000 (perf, ")
    assert lines[3].split()[:3] == ["inner", "program", "outer"]


def test_a_missing_profiler_says_what_to_install_and_leaves_the_verdict(daemon, tmp_path):
    for name in ("sh", "rm", "mkdir", "tee"):
        (tmp_path / name).symlink_to(need_program(name))
    options = {"base": 1, "build": 2, "env": {"PATH": str(tmp_path)}}
    run = daemon.run(SWEEP + "compare.profile = true", mode="compare", **options)
    assert (run["phase"], run["answer"]["verdict"]) == ("succeeded", "worse")
    assert "linux-perf" in run["answer"]["profile"]["error"]

    alone = daemon.run(SWEEP, mode="profile", **options)
    assert alone["phase"] == "failed" and "linux-perf" in alone["reason"]


def test_an_unknown_profiler_is_refused_before_anything_runs(daemon):
    said = daemon.cli("profile", "bench.toml", "--profiler=pref", status=2).stderr
    assert "profiler: there is no profiler 'pref'" in said and "perf" in said
