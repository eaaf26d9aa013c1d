"""Suites on a real daemon, with the real driver, a sandbox and an sshd."""

import os
import subprocess
import sys

import pytest

from tests.support import listed_harness
from tests.support.commits import Commits
from tests.support.daemon import Daemon, executor_toml, wait_for
from tests.support.listed_harness import commit_suite
from tests.support.needs import need_program
from tests.support.ssh_host import SshHost, config_for

CONFIG = """
[executors.local]
slots = 2
secrets.db = {{ file = "{folder}/db" }}
secrets.other = {{ file = "{folder}/other" }}
[executors.box]
type = "local"
sandbox = true
"""
SECRET, OTHER_SECRET = 'hunter"2-of-the-sweep', "a-secret-of-another-sweep"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suites")
    (folder / "db").write_text(SECRET)
    (folder / "other").write_text(OTHER_SECRET)
    env = {"PYTHONPATH": listed_harness.install(tmp_path_factory.mktemp("site"))}
    with Daemon(folder, CONFIG.format(folder=folder), env).start() as started:
        yield started


class Project(Commits):
    def __init__(self, daemon, name):
        super().__init__(daemon.folder, name)
        self._daemon, self.name = daemon, name

    def sweep(self, keys=""):
        return f"source.git = '{self.name}'\nsuite.harness = 'listed'\n{keys}"

    def run(self, keys="", **options):
        return self._daemon.run(self.sweep(keys), self.name, **options)

    def compare(self, keys="", **options):
        return self.run(keys, mode="compare", base="main~", build="main", max_pairs=1, **options)


@pytest.fixture
def project(daemon, tmp_path):
    return Project(daemon, tmp_path.name)


def times(daemon, run):
    """Of each benchmark's items, in the order of their indexes."""
    found = {}
    for item in daemon.items(run["id"]):
        time = [round(each["value"], 6) for each in item["metrics"] or () if each["name"] == "time"]
        found.setdefault(item["params"]["benchmark"], []).append(next(iter(time), item["phase"]))
    return found


def test_each_benchmark_has_its_own_outcome_log_and_metrics(daemon, project):
    deeds = {"a[1,2]": 0.001, "bad": "sh echo it broke; false", "off": "skip", "z": 0.002}
    commit_suite(project, deeds)
    run = project.run("matrix.factor = [1, 3]\nmetrics.allocations.gate = true")
    assert times(daemon, run) == {
        "a[1,2]": [0.001, 0.003],
        "bad": ["failed", "failed"],
        "off": ["succeeded", "succeeded"],
        "z": [0.002, 0.006],
    }
    assert run["phase"] == "failed" and "it broke" in run["reason"]
    first = daemon.items(run["id"])[0]
    assert not {"wall_time", "cpu_time", "max_rss"} & {each["name"] for each in first["metrics"]}
    assert b"it broke" in daemon.item_log(run["id"], 2)
    assert b"it broke" not in daemon.item_log(run["id"], 6)


def test_a_comparison_has_the_benchmarks_of_both_builds_and_lists_each_build_once(daemon, project):
    commit_suite(project, {"both": 0.001, "old": 0.002})
    commit_suite(project, {"new": 0.003, "both": 0.004})
    keys = f"env.LISTINGS = '{daemon.folder}/listings'"
    for _ in range(2):
        assert times(daemon, project.compare(keys)) == {
            "new": ["succeeded", 0.003],
            "both": [0.001, 0.004],
            "old": [0.002, "succeeded"],
        }
    assert len((daemon.folder / "listings").read_text().splitlines()) == 2


def test_only_takes_patterns_and_plan_lists_a_kept_builds_benchmarks(daemon, project):
    commit_suite(project, {"parse[a,b]": 0.001, "parse[c]": 0.001, "dump": 0.001})
    file = daemon.write(f"{project.name}.toml", project.sweep())
    assert "listed when the build is made" in daemon.cli("plan", file).stderr
    run = daemon.json("run", file, "--only", "benchmark=parse[a,b]", "--only", "benchmark=d*")
    assert [*times(daemon, run)] == ["parse[a,b]", "dump"]
    planned = daemon.json("plan", file, "--only", "benchmark=*parse*")
    assert [item["params"]["benchmark"] for item in planned["items"]] == ["parse[a,b]", "parse[c]"]
    reason = project.run(only={"benchmark": ["dumb"]})["reason"]
    assert "matches none of the benchmarks; did you mean 'dump'?" in reason


def test_a_suite_with_no_benchmarks_fails(project):
    commit_suite(project, {})
    run = project.run()
    assert run["phase"] == "failed" and "found no benchmarks" in run["reason"]


def test_a_build_of_the_users_own_and_the_cache_that_builds_share(daemon, project):
    commit_suite(project, {"a": 'sh cat "$SWEEPD_BUILT/count"'})
    project.add(1)
    build = 'cd "$SWEEPD_CACHE"; echo >>n; echo "$(wc -l <n)e-3" >"$SWEEPD_BUILT/count"; exit 0'
    run = project.compare(f"steps.build = '{build}'")
    assert sorted(times(daemon, run)["a"]) == [0.001, 0.002]


def test_a_driver_that_is_killed_costs_only_its_benchmark(daemon, project):
    commit_suite(project, {"a": 0.001, "fatal": "die", "z": 0.002})
    run = project.run("parallelism = 1\nretry.infra_failed = 0")
    assert times(daemon, run) == {"a": [0.001], "fatal": ["failed"], "z": [0.002]}
    assert "killed by signal 9" in run["reason"]


def test_a_cancel_keeps_what_was_measured(daemon, project):
    mark = daemon.folder / "waiting"
    commit_suite(project, {"a": 0.001, "slow": f"wait {mark}", "z": 0.002})
    run = daemon.submit(project.sweep("parallelism = 1"), project.name)
    wait_for(mark.exists)
    daemon.post(f"/runs/{run}/cancel")
    expected = {"a": [0.001], "slow": ["cancelled"], "z": ["cancelled"]}
    assert times(daemon, daemon.wait(run)) == expected


def test_secrets_are_masked_for_both_builds(daemon, project):
    commit_suite(project, {"a": f'sh echo "saw $DB and $(cat {daemon.folder}/other)"; false'})
    project.add(1)
    run = project.compare("secrets.DB = 'db'")
    for item in daemon.items(run["id"]):
        shown = f"{item} {run} {daemon.item_log(run['id'], item['index'])}"
        assert "saw *" in shown and "2-of-the-sweep" not in shown and OTHER_SECRET not in shown


def test_each_build_imports_its_own_code_despite_an_editable_install(daemon, project):
    venv = daemon.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "project.pth").write_text(f"{project.path}/src\n")
    (project.path / "src").mkdir()
    for cost in (0.001, 0.002):
        (project.path / "src/costly.py").write_text(f"print({cost})")
        commit_suite(project, {"a": f"sh {venv}/bin/python -c 'import costly'"})
    marks = daemon.folder / "search-paths"
    run = project.compare(f"suite.python = 'venv/bin/python'\nenv.LISTINGS = '{marks}'")
    assert times(daemon, run) == {"a": [0.001, 0.002]}
    assert len({path for path in marks.read_text().split() if path.endswith("/src/src")}) == 2

    # A new package may bring benchmarks to light, so the kept list is no longer trusted.
    (next(venv.glob("lib/*/site-packages")) / "extra-1.dist-info").mkdir()
    project.run(f"suite.python = 'venv/bin/python'\nenv.LISTINGS = '{marks}'")
    assert len(marks.read_text().split()) == 3


def test_both_builds_are_confined_alike(daemon, project):
    need_program("bwrap")
    writes = 'touch here "$SWEEPD_BUILT/there" "$SWEEPD_CACHE/too"'
    unseen = f"! test -e {daemon.config} && ! touch ../beside 2>/dev/null"
    commit_suite(
        project, {"a": f'sh {writes} && {unseen} && echo "$(wc -l <$SWEEPD_CACHE/builds)"'}
    )
    project.add(1)
    assert times(daemon, project.compare(executor="box")) == {"a": [1, 1]}


def test_a_shell_and_a_script_measure_the_one_benchmark(daemon, project):
    commit_suite(project, {"a": 0.001, "b": 'sh test -e "$SWEEPD_BUILT/made" && echo 0.002'})
    run = project.run()["id"]
    assert "time: 0.002 seconds" in daemon.cli("shell", run, 1, "--", "sweepd-item").stdout
    script = daemon.cli("shell", run, 1, "--print").stdout
    env = os.environ | {"TMPDIR": str(project.path)}
    printed = subprocess.check_output(["sh"], input=script, text=True, env=env)
    assert "time: 0.002 seconds" in printed


@pytest.mark.parametrize("on", ["daemon", "executor"])
def test_a_remote_job_gets_both_builds(daemon, project, tmp_path, on):
    (project.path / "link").symlink_to("cost")
    deed = 'sh test -L link && test -e "$SWEEPD_BUILT/made" && test "$(hostname)" = one && cat link'
    commit_suite(
        project, {"a": deed, "bad": 'sh echo "saw $DB"; false', "fatal": "die", "z": 0.003}
    )
    project.add(0.001, 0.002)
    with SshHost(tmp_path / "one", "one") as host:
        lab = executor_toml("lab", "ssh", **config_for(tmp_path, host))
        config = f'{lab}secrets.db.file = "{daemon.folder}/db"\n'
        env = {"PYTHONPATH": daemon.env["PYTHONPATH"]}
        with Daemon(tmp_path / "daemon", config, env).start() as own:
            keys = "suite.harness = 'listed'\nsecrets.DB = 'db'\nretry.infra_failed = 0"
            keys += f"\nsteps.on = '{on}'"
            options = {"mode": "compare", "base": "main~", "build": "main", "max_pairs": 1}
            run = own.run(f"source.git = '{project.path}'\n{keys}", executor="lab", **options)
            assert times(own, run) == {
                "a": [0.001, 0.002],
                "bad": ["failed", "failed"],
                "fatal": ["failed", "failed"],
                "z": [0.003, 0.003],
            }
            assert b"saw *" in own.item_log(run["id"], 2)
            locks = host.tmp / f"sweepd-cores-{os.getuid()}"  # which a host's drivers share
            wait_for(lambda: set(host.leftovers()) <= {locks}, "the host to be clean")
