"""Search paths that lead into the working tree must not give every build the same code."""

import venv

import pytest

from tests.support.commits import Commits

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
