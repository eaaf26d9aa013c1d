"""Several builds of a sweep that has no `[source]`."""

import os
import shutil

import pytest

from sweepd.engine.services import folder_copies
from tests.support.commits import Commits
from tests.support.needs import need_program

COST = """
metrics.cost = { regex = 'cost=(\\S+)', better = "lower" }
script = 'echo "cost=$(cat program)"'
"""


@pytest.mark.parametrize("step", ["build", "setup"])
def test_two_builds_do_not_overwrite_each_other(daemon, step):
    text = f"{COST}steps.{step} = 'echo $SWEEPD_BUILD > program'"
    run = daemon.run(text, "project/sweep", mode="compare", base="10", build="20")
    assert run["answer"]["verdict"] == "worse"
    assert os.listdir(daemon.folder / "project") == ["sweep.toml"]


def test_what_items_and_teardown_write_comes_back_and_nothing_is_overwritten(daemon):
    project = daemon.write("project/log", "old\n").parent
    text = """
        script = 'cp program "item-$opt"'
        matrix.opt = ["a", "b"]
        steps.build = 'echo $opt > program'
        steps.build_for = ["opt"]
        steps.teardown = 'cat program >> log; echo done > same'
    """
    run = daemon.run(text, "project/sweep")
    files = {path.name: path.read_text() for path in project.iterdir() if path.suffix != ".toml"}
    assert {files.pop("log"), files.pop(other := next(n for n in files if "log." in n))} == {
        "old\na\n",
        "old\nb\n",
    }
    assert files == {"item-a": "a\n", "item-b": "b\n", "same": "done\n"}
    assert other in run["warnings"][0]
    daemon.run(text, "project/sweep", only={"opt": ["b"]})
    assert (project / "program").read_text() == "b\n"


def test_a_kept_build_gets_the_ignored_files_as_they_are_now(daemon):
    Commits(daemon.folder, "project")
    daemon.write("project/.gitignore", "data")
    text = f"""
        script = 'cat data program'
        matrix.opt = ["a", "b"]
        steps.build = 'echo $opt | tee -a {daemon.folder}/built > program'
        steps.build_for = ["opt"]
    """
    for content in ("one", "two"):
        daemon.write("project/data", content)
        run = daemon.run(text, "project/sweep")
        assert daemon.item_log(run["id"], 1) == f"{content}b\n".encode()
    assert sorted((daemon.folder / "built").read_text().split()) == ["a", "b"]


def test_a_program_that_was_built_by_hand_does_not_pass_for_every_build(daemon):
    need_program("make")
    project = daemon.write("project/Makefile", "program: Makefile\n\techo $(opt) > program").parent
    shutil.copy("/bin/true", project / "program")
    text = "script = 'cat program'\nmatrix.opt = ['a', 'b']\n"
    run = daemon.run(f"{text}steps = {{ build = 'make', build_for = ['opt'] }}", "project/sweep")
    assert [daemon.item_log(run["id"], index) for index in (0, 1)] == [b"a\n", b"b\n"]


def test_a_folder_past_the_limit_is_refused_at_once(daemon):
    path = daemon.write("project/sweep.toml", f"{COST}steps.setup = 'true'")
    with path.with_name("huge").open("w") as file:
        file.truncate(folder_copies.MAX_COPIED_BYTES)
    assert "needs its own copy" in daemon.cli("compare", path, "a", "b", status=2).stderr


def test_links_in_a_copy_stay_inside_it_or_lead_where_they_did(tmp_path):
    folder, copy = tmp_path / "project", tmp_path / "deep/copy"
    (folder / "state").mkdir(parents=True)
    (folder / "state/sweepd.db").touch()
    (folder / "inside").symlink_to(folder / "file")
    (folder / "outside").symlink_to("../data")
    folder_copies.copy_folder(folder, copy, folder / "state")
    assert {path.name: path.resolve() for path in copy.iterdir()} == {
        "inside": copy / "file",
        "outside": tmp_path / "data",
    }
