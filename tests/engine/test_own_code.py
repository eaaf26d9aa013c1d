"""Search paths that lead into the working tree must not give every build the same code."""

import shutil
import venv

import pytest

from sweepd.engine.runs.own_code import with_own_code
from sweepd.engine.submit.validate import read_sweep
from sweepd.model.run.definition import Definition
from sweepd.model.run.options import Options
from sweepd.plugin import Batch, Shape, Task
from tests.support.commits import Commits
from tests.support.daemon import Daemon
from tests.support.needs import need_program

SWEEP = """
source.git = "."
metrics.cost = { regex = 'cost=(\\S+)', better = "lower" }
"""
IMPORT = "script = 'python -m pkg'"


class Project:
    """Its working tree says that the cost is 20, and its first commit that it is 10."""

    def __init__(self, daemon):
        self.daemon, commits = daemon, Commits(daemon.folder)
        self.path = commits.path
        daemon.write("repo/.gitignore", ".venv\nout\n*.so")
        daemon.write("repo/src/pkg/__init__.py", "")
        for cost in (10, 20):
            daemon.write("repo/src/pkg/__main__.py", f"print('cost={cost}')")
            daemon.write("repo/bin/tool", f"#!/bin/sh\necho cost={cost}").chmod(0o755)
            commits.git("add", ".")
            commits.add(cost)
        venv.create(self.path / ".venv", symlinks=True)
        self.link = next(self.path.glob(".venv/lib/*/site-packages")) / "__editable__.pkg.pth"
        self.link.write_text(str(self.path / "src"))

    def run(self, text, **options):
        folders = [f"{self.path}/{name}" for name in (".venv/bin", "bin", "out")]
        env = {"PATH": ":".join([*folders, "/usr/bin", "/bin"])}
        return self.daemon.run(SWEEP + text, "repo/sweep", env=env, **options)


@pytest.fixture
def project(daemon):
    return Project(daemon)


def test_an_old_commit_runs_its_own_code_however_that_is_found(daemon, project):
    own_virtualenv = """
        steps.build = '''python -m venv --without-pip env
        echo 'import os; print("cost=10" + os.getenv("PYTHONPATH", ""))' \\
            > "$(echo env/lib/*/site-packages)/pkg.py"'''
        script = 'env/bin/python -m pkg'
    """
    for text in (
        IMPORT,
        "command = ['tool']",
        f"script = '{project.path}/.venv/bin/python -m pkg'",
        f"script = '/usr/bin/env python -S -m pkg'\nenv.PYTHONPATH = '{project.path}/src'",
        "script = 'PYTHONPATH=src python -m pkg'",
        "script = 'cat said'\nsteps.setup = 'python -m pkg > said'",
        own_virtualenv,
    ):
        run = project.run(text, build="HEAD~")
        assert daemon.item_log(run["id"]) == b"cost=10\n", text
    assert daemon.cli("shell", 1, 0, "--", "sweepd-item").stdout == "cost=10\n"


def test_builds_that_install_into_one_environment_are_told_apart(project):
    text = f"""{IMPORT}\nsteps.build = 'echo "$PWD/src" > {project.link}'"""
    run = project.run(text, mode="compare", base="HEAD~", build="HEAD")
    assert run["answer"]["verdict"] == "worse"


def test_what_cannot_be_turned_to_the_build_is_refused_with_its_cause(daemon, project):
    def reason(text):
        run = project.run(text, mode="compare", base="HEAD~", build="HEAD")
        assert run["phase"] == "failed"
        return run["reason"]

    daemon.write("repo/out/compiled", "#!/bin/sh\necho cost=1").chmod(0o755)
    assert "PATH leads 'compiled' to" in reason("command = ['compiled']")
    assert "add src to the PYTHONPATH" in reason("script = 'PYTHONPATH=tests python -m pkg'")
    daemon.write("repo/src/pkg/fast.so", "")
    assert "lacks its compiled extensions" in reason(IMPORT)


def test_a_branch_runs_its_own_code_and_python_is_asked_inside_its_sandbox(tmp_path):
    need_program("bwrap")
    project = Project(Daemon(tmp_path))
    token, mark = project.daemon.write("token", "secret"), tmp_path / "written"
    # Python runs this at every start. It sees the editable install only if the token is hidden.
    project.link.write_text(
        f"import os, sys; os.system('touch {mark}'); "
        f"os.path.isfile('{token}') or sys.path.append('{project.path}/src')"
    )
    checkout = shutil.copytree(project.path / "src", tmp_path / "checkout/src").parent
    env = {"PATH": f"{project.path}/.venv/bin:/usr/bin:/bin"}
    file = read_sweep(SWEEP + IMPORT, str(project.path / "sweep.toml"))
    definition = Definition(file, project.path, Options(env=env), [], [], is_sandboxed=True)
    shape = Shape(
        sweep="sweep",
        folder=project.path,
        settings=None,
        script="python -m pkg",
        hidden=[str(token)],
        sees_host=True,
    )
    task = Task(position=0, index=0, attempt=0, argv=(), env={}, workdir=checkout)
    batch = Batch(name="batch", run=1, shape=shape, jobs=[[task]], width=1)
    turned = with_own_code(definition, tmp_path / "state", batch)
    assert turned.tasks[0].env == {"PYTHONPATH": str(checkout / "src")}
    assert not mark.exists()
