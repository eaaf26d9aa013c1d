import shutil
import subprocess

import pytest

from sweepd.engine.services import sweep_folder
from sweepd.engine.services.sweep_folder import FolderTooLarge, SweepFolder
from sweepd.engine.submit.validate import read_sweep
from sweepd.model.run.definition import Definition
from sweepd.model.run.options import Options


class Project:
    def __init__(self, folder):
        self.folder, self.state = folder, folder / "state"
        self.state.mkdir(parents=True)
        file = read_sweep("script = 'true'", str(folder / "sweep.toml"))
        self.definition = Definition(file, folder, Options(), [], [])

    def write(self, name, text="x"):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def git(self, *arguments):
        subprocess.run(["git", *arguments], cwd=self.folder, check=True, capture_output=True)

    def look(self, run=None):
        return SweepFolder(self.state, self.definition, run and self.state / run)

    def run(self, **written):
        digest = self.look("run").digest()
        for name, text in written.items():
            self.write(name, text)
        self.moved = self.look("run").close()  # another object, as after a restart
        shutil.rmtree(self.state / "run")
        return digest


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


def test_the_sweep_file_the_state_folder_and_what_git_ignores_are_left_out(project):
    project.git("init")
    for name in ("sweep.toml", "state/db", "a.o", "src/a.c", "__pycache__/a.pyc"):
        project.write(name)
    project.write(".gitignore", "*.o")
    assert sorted(project.look().manifest()) == [".gitignore", "src/a.c"]
    assert list(project.look().manifest({"src"})) == [".gitignore"]


def test_a_folder_that_git_ignores_whole_is_still_read(tmp_path, project):
    subprocess.run(["git", "init", tmp_path], check=True, capture_output=True)
    (tmp_path / ".gitignore").write_text("project\n")
    project.write("a.c")
    assert list(project.look().manifest()) == ["a.c"]


def test_a_file_is_an_output_until_it_changes_between_runs(project):
    first = project.run(out="1")
    assert project.run(out="22") == first
    assert project.look().outputs() == ["out"]
    project.write("out", "mine")
    assert project.look().changed_since(first) == ["out"]
    assert project.run(out="333") != first
    assert (project.moved, project.look().outputs()) == (["out"], [])


def test_a_tracked_file_is_never_an_output(project):
    project.git("init")
    project.write("a")
    project.git("add", "a")
    assert project.run(a="edited") != project.run()


@pytest.mark.parametrize("limit", ["MAX_FOLDER_FILES", "MAX_FOLDER_BYTES", "MAX_LISTED_FILES"])
def test_a_large_folder_is_refused(project, monkeypatch, limit):
    monkeypatch.setattr(sweep_folder, limit, 1)
    project.write("a")
    project.look().digest()
    project.write("b")
    with pytest.raises(FolderTooLarge):
        project.look().digest()
