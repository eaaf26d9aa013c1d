"""A suite's profile is for one iteration. The criterion harness's tests count instructions."""

import json

import pytest

from tests.support import toy_harness
from tests.support.commits import Commits
from tests.support.daemon import Daemon
from tests.support.profiled import path_with_py_spy

# The setup is far larger than an iteration, and grows in the head too.
BENCHMARKS = """
from work import *

def bench_parse():
    untouched()
    changed()

bench_parse.setup = set_up
"""
WORK = """
def untouched():
    for _ in range(2000): pass

def changed():
    for _ in range(2000 * {factor}): pass

def set_up():
    for _ in range(1_000_000 * {factor}): pass
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    plugin = tmp_path_factory.mktemp("plugin")
    toy_harness.install(plugin)
    env = {"PYTHONPATH": str(plugin), "PATH": path_with_py_spy()}
    with Daemon(tmp_path_factory.mktemp("suite-profiles"), env=env).start() as started:
        yield started


@pytest.fixture(scope="module")
def project(daemon):
    """Return a repository whose second commit triples the cost of `changed`, and both commits."""
    repository, commits = Commits(daemon.folder), []
    (repository.path / "toy_bench.py").write_text(BENCHMARKS)
    for factor in (1, 3):
        (repository.path / "work.py").write_text(WORK.format(factor=factor))
        repository.git("add", ".")
        repository.git("commit", "--quiet", "-m", f"Factor {factor}")
        commits.append(repository.git("rev-parse", "HEAD"))
    return repository.path, commits


def test_a_profile_names_the_changed_function_and_no_setup(daemon, project):
    folder, commits = project
    arguments = ("compare", *commits, "--profiler=py-spy", "--json")
    (folder / "sweepd.toml").write_text(
        'source.git = "."\nsuite.harness = "toy"\ncompare.profile_time = "1s"'
    )
    profile = json.loads(daemon.cli(*arguments, cwd=folder, status=3).stdout)["profile"]
    assert (profile["error"], profile["measured"]["metric"]) == (None, "time")
    functions = {each["name"]: each for each in profile["functions"]}
    assert profile["functions"][0]["name"] == "changed"
    assert profile["head_total"] < 0.01, "an iteration takes far less than the process does"
    assert functions.get("set_up", {"head": 0})["head"] < functions["changed"]["head"] / 10


def test_one_build_is_profiled_once_its_benchmarks_are_known(daemon, project):
    arguments = ("profile", "HEAD", "--profiler=py-spy", "--max-time=1s", "--json")
    profile = json.loads(daemon.cli(*arguments, cwd=project[0]).stdout)
    assert profile["params"] == {"benchmark": "parse"}
    assert profile["functions"][0]["name"] == "changed"
