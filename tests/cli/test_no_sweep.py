"""Commands with no sweep argument, and `init`."""

import pytest

from sweepd.engine.services.plugins import installed_plugins
from sweepd.engine.submit.finding import find_suite
from sweepd.engine.submit.validate import read_sweep
from sweepd.model.base.errors import Refused
from sweepd.plugin import Harness
from tests.support.commits import SWEEP, Commits
from tests.support.daemon import Daemon

OWN_SWEEP = SWEEP.replace('git = "repo"', 'git = "."')


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("projects"), 'sweeps_dir = "watched"') as daemon:
        daemon.write("watched/nightly.toml", "command = ['true']")
        yield daemon.start()


def project(daemon, name, sweep=OWN_SWEEP):
    repo = Commits(daemon.folder, name)
    if sweep:
        (repo.path / "sweepd.toml").write_text(sweep)
        repo.git("add", ".")
    repo.add(1, 2)
    return repo


def submitted(daemon, folder, *arguments):
    """The record of the run that a command starts. The run itself is not needed."""
    run = int(daemon.cli(*arguments, "--detach", cwd=folder).stdout)
    daemon.post(f"/runs/{run}/cancel")
    return daemon.get(f"/runs/{run}")


def test_the_projects_sweep_has_one_name_from_every_folder_and_worktree(daemon):
    repo = project(daemon, "lexer")
    (repo.path / "deep/er").mkdir(parents=True)
    repo.git("worktree", "add", "--quiet", "../lexer-fix")
    assert submitted(daemon, repo.path / "deep/er", "run")["sweep"] == "lexer"
    assert submitted(daemon, daemon.folder / "lexer-fix", "run")["sweep"] == "lexer"
    assert submitted(daemon, repo.path, "run", "sweepd.toml")["sweep"] == "lexer"
    stranger = project(daemon, "other/lexer")
    assert submitted(daemon, stranger.path, "run")["sweep"] == "lexer@other"


def test_a_file_that_first_ran_by_its_path_keeps_its_stem(daemon):
    repo = project(daemon, "older")
    assert submitted(daemon, repo.path, "run", "sweepd.toml")["sweep"] == "sweepd"
    assert submitted(daemon, repo.path, "run")["sweep"] == "sweepd"


def test_a_first_argument_is_the_sweep_only_if_it_can_be_one(daemon):
    repo = project(daemon, "parser")
    repo.git("branch", "fix/it", "main~1")
    (repo.path / "plain").write_text(OWN_SWEEP)
    for arguments, sweep in [
        ("compare fix/it main", "parser"),
        ("bisect main~1 main", "parser"),
        ("noise", "parser"),
        ("compare plain main", "plain"),
        ("compare nightly a b", "nightly"),
    ]:
        assert submitted(daemon, repo.path, *arguments.split())["sweep"] == sweep, arguments
    (repo.path / "main").write_bytes(b"\x7fELF")
    assert submitted(daemon, repo.path, "compare", "main")["sweep"] == "parser"
    for arguments, said in [
        ("compare nightly", "Missing argument 'BASE'"),
        ("bisect gone.toml main", "Missing argument 'BAD'"),
        ("compare a b c d", "unexpected extra argument (d)"),
        ("run nightli", "nightly"),
    ]:
        assert said in daemon.cli(*arguments.split(), cwd=repo.path, status=2).stderr


def test_a_folder_with_no_sweep_says_what_to_do(daemon):
    repo = project(daemon, "bare", sweep=None)
    said = daemon.cli("compare", "nightli", "main", cwd=repo.path, status=2).stderr
    assert "found no benchmark suite" in said and "nightly" in said
    assert "found no benchmark suite" in daemon.cli("init", cwd=repo.path, status=2).stderr
    assert not (repo.path / "sweepd.toml").exists()
    assert "in no git repository" in daemon.cli("run", status=2).stderr


def test_init_never_overwrites(daemon):
    repo = project(daemon, "written")
    assert "exists already" in daemon.cli("init", cwd=repo.path, status=2).stderr
    assert (repo.path / "sweepd.toml").read_text() == OWN_SWEEP


def test_among_several_suites_the_user_chooses(tmp_path, monkeypatch):
    paths = ['odd "name"', "./b"]
    for name in ("one", "two"):
        harness = Harness(name=name, find=lambda _: paths, build=lambda _: "true", files=())
        monkeypatch.setitem(installed_plugins().harnesses.items, name, harness)
    with pytest.raises(Refused, match=r"(?s)sweepd init one .*sweepd init two "):
        find_suite(tmp_path)
    suite = read_sweep(find_suite(tmp_path, "two").sweep_text, "sweepd.toml").sweep.suite
    assert (suite.harness, suite.paths) == ("two", paths)
