import pytest

from sweepd.model.base.errors import Refused
from tests.support import commits
from tests.support.live_folder import contents_of
from tests.support.needs import need_program


@pytest.fixture
def on_disk(fetched, tmp_path):
    def on_disk(git="repo"):
        source = fetched(git)
        source.check_out(source.snapshot(), tmp_path / "at")
        return {
            str(path.relative_to(tmp_path / "at")): content.decode()
            for path, content in contents_of(tmp_path / "at").items()
            if "/.git" not in str(path)
        }

    return on_disk


def test_it_is_what_is_on_disk_and_changes_nothing_there(repo, on_disk, fetched, tmp_path):
    commits.Commits(tmp_path, "lib").add("lib")
    repo.add_submodule("../lib", "lib")
    for name in ("gone", "assumed", "skipped"):
        (repo.path / name).write_text("committed")
    repo.git("add", ".")
    repo.add(1)
    repo.git("update-index", "--assume-unchanged", "assumed")
    repo.git("update-index", "--skip-worktree", "skipped")
    names = ("cost", "staged", "assumed", "skipped", "new é\n", "lib/cost", "lib/new")
    edits = {name: f"edit of {name}" for name in names}
    for name, text in (edits | {".gitignore": "*.o", "ignored.o": ""}).items():
        (repo.path / name).write_text(text)
    repo.git("add", "staged")
    (repo.path / "gone").unlink()
    before = contents_of(repo.path)
    assert on_disk() == edits
    assert fetched().snapshot() == fetched().snapshot()
    assert contents_of(repo.path) == before


def test_a_linked_worktree_of_a_shallow_clone(repo, on_disk, tmp_path):
    repo.add(1, 2)
    repo.shallow_clone().git("worktree", "add", "-q", "../linked")
    (tmp_path / "linked/cost").write_text("3")
    assert on_disk("linked") == {"cost": "3"}


def test_an_edited_file_in_lfs(repo, on_disk):
    need_program("git-lfs")
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "cost")
    repo.git("add", ".")
    repo.add(1)
    (repo.path / "cost").write_text("22")
    assert on_disk() == {"cost": "22"}


def test_the_state_folder_is_no_part_of_it(tmp_path, on_disk):
    outer = commits.Commits(tmp_path)
    outer.add(1)
    for name in (".git", "cost"):
        (outer.path / name).rename(tmp_path / name)
    assert on_disk(".") == {"cost": "1"}


def test_a_bare_repository_has_none(repo, fetched, tmp_path):
    repo.add(1)
    commits.Commits(tmp_path, "bare", ["--bare", str(repo.path)])
    with pytest.raises(Refused, match="WORKTREE needs a working tree"):
        fetched("bare").snapshot()


def test_edits_are_compared_or_said_to_be_left_out_and_stay_out_of_the_history(daemon):
    repo = commits.Commits(daemon.folder)
    [head] = repo.add(100)
    daemon.write("sweep.toml", commits.SWEEP)
    assert "the same files" in daemon.cli("compare", "sweep.toml", "main", status=2).stderr
    (repo.path / "cost").write_text("150")
    [cost] = daemon.json("compare", "sweep.toml", "main", status=3)["comparisons"]
    assert (cost["base"], cost["head"]) == (100, 150)

    said = daemon.cli("run", "sweep.toml").stderr
    assert said.startswith("warning: uncommitted edits to cost") and said.count("warning") == 1
    edited = daemon.run(commits.SWEEP, build="WORKTREE")
    assert daemon.item_log(edited["id"]) == b"cost=150\n" and not edited["warnings"]
    [series] = daemon.get("/sweeps/sweep/history", metric="cost")["series"]
    assert [(point["build"], point["median"]) for point in series["points"]] == [(head, 100)]

    said = daemon.cli("compare", "sweep.toml", "main", "HEAD", "--detach").stderr
    assert "compared with itself" in said and "uncommitted edits" in said
