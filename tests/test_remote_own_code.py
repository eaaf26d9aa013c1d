"""What is installed on an SSH host must not stand in for a build's own code."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.support.commits import Commits
from tests.support.daemon import Daemon, executor_toml
from tests.support.ssh_host import SshHost, config_for

SWEEP = 'executor = "lab"\nsource.git = "repo"\n'
COST = """metrics.cost = { regex = 'cost=(\\S+)', better = "lower" }\n"""
SCRIPT = COST + "script = 'python bench/run.py'\n"
EDITABLE_INSTALL = "echo $PWD/code >$(echo ~/env/lib/*/site-packages)/pkg.pth"
PYTEST_PARTS = (
    "pytest",
    "_pytest",
    "pytest_benchmark*",
    "pluggy",
    "iniconfig",
    "packaging",
    "pygments",
    "py.py",
    "cpuinfo",
)
BENCHMARK = """import pathlib, pkg
def test_cost(benchmark):
    pathlib.Path("/root/env", "saw-%d" % pkg.COST).touch()
    benchmark(int)
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with SshHost(tmp_path_factory.mktemp("hosts") / "one", "one") as host:
        (host.home / ".bashrc").write_text("PATH=$HOME/env/bin:$PATH")
        yield host


@pytest.fixture
def site(host):
    # The host has a /tmp and a /root of its own, so it may not see the tests' Python.
    make = ["/usr/bin/python3", "-m", "venv", "--without-pip", "--clear", host.home / "env"]
    subprocess.run(make, check=True)
    return next(host.home.glob("env/lib/*/site-packages"))


@pytest.fixture
def daemon(host, site, tmp_path):
    config = executor_toml("lab", "ssh", **config_for(tmp_path, host))
    with Daemon(tmp_path / "daemon", config).start() as daemon:
        repo = Commits(daemon.folder)
        daemon.write("repo/code/pyproject.toml", "")
        daemon.write("repo/bench/run.py", "import pkg; print(f'cost={pkg.COST}')")
        daemon.write("repo/bench/test_cost.py", BENCHMARK)
        for cost in (10, 20):
            daemon.write("repo/code/pkg/__init__.py", f"COST = {cost}")
            repo.git("add", ".")
            repo.add(cost)
        yield daemon


def compare(daemon, text):
    return daemon.run(SWEEP + text, mode="compare", base="HEAD~", build="HEAD")


def on_executor(build):
    return f"steps = {{ on = 'executor', build = '''{build}''' }}\n"


def test_builds_that_install_into_one_environment_are_told_apart(daemon):
    run = compare(daemon, SCRIPT + on_executor(EDITABLE_INSTALL))
    assert run["answer"]["verdict"] == "worse"


def test_a_copy_that_was_installed_beforehand_is_passed_over_or_refused(daemon, site):
    shutil.copytree(daemon.folder / "repo/code/pkg", site / "pkg")
    run = daemon.run(SWEEP + SCRIPT, build="HEAD~")
    assert daemon.item_log(run["id"]) == b"cost=10\n"

    (site / "pkg/fast.so").touch()
    run = daemon.run(SWEEP + SCRIPT, build="HEAD")
    assert run["phase"] == "failed"
    assert b"lacks its compiled extensions" in daemon.item_log(run["id"])

    build = "python -m venv --without-pip env; cp -r code/pkg env/lib/*/site-packages"
    script = "script = 'env/bin/python bench/run.py; echo ${PYTHONPATH-unset}'\n"
    run = daemon.run(SWEEP + script + on_executor(build), build="HEAD~")
    assert daemon.item_log(run["id"]) == b"cost=10\nunset\n"


def test_a_suite_imports_each_builds_own_code(daemon, host, site):
    for pattern in PYTEST_PARTS:
        for path in Path(sysconfig.get_path("purelib")).glob(pattern):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, site / path.name)
    suite = "suite = { harness = 'pytest', paths = ['bench'] }\ncompare.max_pairs = 2\n"
    run = compare(daemon, suite + on_executor(EDITABLE_INSTALL))
    assert run["phase"] == "succeeded", run["reason"]
    assert sorted(path.name for path in host.home.glob("env/saw-*")) == ["saw-10", "saw-20"]


def test_a_program_that_builds_install_on_the_path_fails_the_run(daemon):
    build = 'echo "echo cost=$(cat cost)" >tool; install tool ~/env/bin'
    run = compare(daemon, COST + "script = 'tool'\n" + on_executor(build))
    assert run["phase"] == "failed"
    assert "install to $SWEEPD_BUILT" in daemon.cli("logs", run["id"], "--step", "build").stdout


def test_a_python_that_only_a_module_leads_to_is_asked_too(daemon, host):
    # This stands in for Environment Modules, whose `module` is a function that edits variables.
    (host.home / "modules.sh").write_text('module() { . "$HOME/$2.module"; }')
    (host.home / "python.module").write_text("PATH=$HOME/loaded/bin:$PATH")
    (host.home / "pkg.module").write_text("export PYTHONPATH=$HOME/pkg/site-packages:$PYTHONPATH")
    loaded = host.home / "loaded"
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", loaded], check=True)
    for site in (next(loaded.glob("lib/*/site-packages")), host.home / "pkg/site-packages"):
        shutil.copytree(daemon.folder / "repo/code/pkg", site / "pkg")

    def log(module, then=":"):
        script = f'. "$HOME/modules.sh"; module load $m && {then}; python bench/run.py'
        run = daemon.run(f"{SWEEP}vars.m = '{module}'\nscript = '''{script}'''", build="HEAD~")
        return daemon.item_log(run["id"]).decode()

    assert log("python") == "cost=10\n"
    fix = "export PYTHONPATH=$PWD/code:$PYTHONPATH"
    assert fix in log("pkg")
    assert log("pkg", then=fix) == "cost=10\n"
