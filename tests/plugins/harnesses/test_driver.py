"""The driver, with the toy harness's real processes."""

import json
import os
import subprocess
import sys

import pytest

from sweepd.plugin import Suite
from sweepd.plugin._harness import driver_argv
from sweepd.testing import BuiltSuite, HarnessContract
from tests.support.daemon import is_alive, wait_for
from tests.support.toy_harness import FILE, TOY

CONTRACT = """
import time, project
def bench_sleeps(): project.sleep()
def bench_quick(): pass
bench_quick.setup = lambda: time.sleep(0.05)
def bench_fails(): 1 / 0
def bench_hangs(): time.sleep(1000)
"""


class TestToyHarness(HarnessContract):
    @pytest.fixture(scope="class")
    @classmethod
    def harness(cls):
        return TOY

    @pytest.fixture(scope="class")
    @classmethod
    def write_project(cls):
        def write(folder, milliseconds):
            (folder / FILE).write_text(CONTRACT)
            code = f"import time\ndef sleep(): time.sleep({milliseconds / 1000})\n"
            (folder / "project.py").write_text(code)

        return write


BENCHMARKS = """
import itertools, os, subprocess, time
from project import HEAD

def note(*words):
    with open("../notes", "a") as file:
        print(*words, file=file)

def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass

def bench_exact(): return {"allocations": 7}
bench_exact.seconds = 3e-6 if HEAD else 2e-6

def bench_tracked(): return {"size": 0.1}
bench_tracked.seconds = None

def bench_far_slower(): pass
bench_far_slower.seconds = 1e-3 if HEAD else 1e-8

calls = itertools.count()
def bench_now_and_then(): compute(0.005 if HEAD and next(calls) % 50 == 49 else 0.0001)

def bench_slow_at_first(): time.sleep(0.15 if not next(first_calls) else 0.001)
first_calls = itertools.count()

def bench_slow(): note("slow", os.getpid(), os.environ["PYTHONHASHSEED"])
bench_slow.seconds = 10

def bench_crashes_later():
    if HEAD and next(crash_calls) == 20:
        print("last words", flush=True)
        os._exit(1)
crash_calls = itertools.count()

def bench_skips(): raise NotImplementedError("no GPU")

def bench_cores(): return {"cores": len(os.sched_getaffinity(0))}

def bench_children():
    subprocess.run(["true"])
    return bench_cores()

def bench_shares_a_file():
    descriptor = os.open("../lock", os.O_CREAT | os.O_EXCL)
    compute(0.04)
    os.unlink("../lock")

def bench_hangs():
    note("hangs", subprocess.Popen(["sleep", "100"]).pid)
    time.sleep(100)

if HEAD:
    def bench_added(): pass
"""


@pytest.fixture
def project(tmp_path):
    folders = {name: tmp_path / name for name in ("base", "head")}
    for name, folder in folders.items():
        folder.mkdir()
        (folder / FILE).write_text(BENCHMARKS)
        (folder / "project.py").write_text(f"HEAD = {name == 'head'}")
    return BuiltSuite(TOY, Suite("toy"), folders)


def notes(project):
    path = project.folders["base"].with_name("notes")
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def statuses(results):
    return [[result["status"] for result in group] for group in results]


def request_for(project, name, **more):
    builds = {n: {"folder": str(f), "built": str(f)} for n, f in project.folders.items()}
    groups = [[{"position": 0, "benchmark": name, "build": "base"}]]
    return {
        "mode": "measure",
        "suite": {"harness": "toy"},
        "builds": builds,
        "groups": groups,
    } | more


def test_figures_come_with_a_time_or_without(project):
    (_, head), (_, tracked) = project.measure(["exact", "tracked"])
    assert head["values"]["allocations"] == 7
    assert 0 < head["values"]["time"] <= 3.0001e-6
    assert tracked["values"] == {"size": 0.1}


def test_the_slower_side_sets_the_count_of_both(project):
    ((base, head),) = project.measure(["far_slower"])
    assert base["iterations"] == head["iterations"] < 1000


def test_a_cost_that_comes_now_and_then_counts(project):
    ((base, head),) = project.measure(["now_and_then"])
    assert head["values"]["time"] > 0.00014
    assert base["iterations"] == head["iterations"]


def test_a_first_call_that_warms_up_never_counts(project):
    for pair in project.measure(["slow_at_first"] * 2):
        assert all(result["iterations"] > 1 for result in pair)


def test_each_pair_has_fresh_processes_and_a_slow_benchmark_warms_up_once(project):
    assert statuses(project.measure(["slow"] * 3)) == [["ok", "ok"]] * 3
    calls = notes(project)
    assert len(calls) == 2 * (1 + 3)
    assert len({pid for _, pid, _ in calls}) == 6
    if "PYTHONHASHSEED" not in os.environ:
        assert len({seed for *_, seed in calls}) == 3


def test_a_problem_costs_only_its_own_item(project):
    results = project.measure(["crashes_later", "added", "skips", "exact"] * 2)
    each_pass = [["ok", "failed"], ["absent", "ok"], ["skipped", "skipped"], ["ok", "ok"]]
    assert statuses(results) == each_pass * 2
    assert "last words" in results[0][1]["log"]
    assert results[2][0]["reason"] == "no GPU"


def test_only_a_benchmark_that_cannot_be_parallel_is_pinned(project):
    serial, children = project.measure(["cores", "children"])
    assert [result["values"]["cores"] for result in serial] == [1, 1]
    assert {result["values"]["cores"] for result in children} == {len(os.sched_getaffinity(0))}


def test_sides_that_cannot_run_at_once_take_turns(project):
    assert statuses(project.measure(["shares_a_file", "exact"])) == [["ok", "ok"]] * 2


def test_a_job_waits_once_for_a_hang_and_kills_its_children(project):
    results = project.measure(["hangs"] * 3, ["base"], timeout=2)
    assert statuses(results) == [["timed_out"]] * 3
    ((_, child),) = notes(project)
    wait_for(lambda: not is_alive(child))


def test_a_cancelled_driver_leaves_no_process_and_no_file(project, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    env = {"SWEEPD_OUT": str(tmp_path), "TMPDIR": str(scratch), "PATH": os.environ["PATH"]}
    argv = driver_argv(TOY, request_for(project, "hangs"), sys.executable)
    with subprocess.Popen(argv, env=env) as driver:
        try:
            wait_for(lambda: notes(project))
        finally:
            driver.terminate()
    wait_for(lambda: not is_alive(notes(project)[0][1]))
    assert not list(scratch.iterdir())


def test_an_item_alone_runs_the_benchmarks_of_its_head(project, tmp_path):
    (project.folders["head"] / FILE).write_text("def bench_exact(): print()")
    argv = driver_argv(TOY, request_for(project, "exact", head="head"), sys.executable)
    subprocess.run(argv, env={"SWEEPD_OUT": str(tmp_path)}, check=True)
    assert json.loads((tmp_path / "results").read_text())["status"] == "edited"


def test_a_suite_that_cannot_be_listed_says_why(project):
    (project.folders["head"] / FILE).write_text("import not_installed")
    with pytest.raises(AssertionError, match=r"(?s)not_installed.*could not be listed"):
        project.names("head")
