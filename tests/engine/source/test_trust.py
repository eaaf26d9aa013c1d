"""Whom git gives a forge's token, and whose repositories it opens."""

import base64
import os
import pwd
import subprocess

import pytest

from sweepd.engine.services.source import git, owners
from sweepd.model.base.errors import Refused
from tests.support.git_server import LOGIN, serving
from tests.support.needs import need_program


@pytest.fixture
def lent(monkeypatch, tmp_path):
    header = f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
    monkeypatch.setattr(git, "_lenders", [lambda url: header])
    (tmp_path / "config").write_text(f"[credential]\nhelper = store --file={tmp_path}/stored")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))


def test_a_token_follows_a_redirect_on_its_server_and_is_not_stored(lent, repo, fetched, tmp_path):
    [commit] = repo.add(1)
    with serving(tmp_path, {"/short/": "/repo/"}) as host:
        assert fetched(f"http://{host}/short").resolve() == commit
    assert not (tmp_path / "stored").exists()


def test_a_token_does_not_follow_a_redirect_to_another_server(lent, repo, fetched, tmp_path):
    repo.add(1)
    with (
        serving(tmp_path) as other,
        serving(tmp_path, {"/repo/": f"http://{other}/repo/"}) as host,
        pytest.raises(Refused, match=f"could not read Username for 'http://{other}"),
    ):
        fetched(f"http://{host}/repo")


def add_large_file(repo):
    need_program("git-lfs")
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "cost")
    repo.git("add", ".gitattributes")
    repo.add(3)


def test_git_lfs_sends_the_token_once(lent, repo, checked_out, tmp_path):
    add_large_file(repo)
    with serving(tmp_path) as host:
        assert (checked_out(f"http://{host}/repo/.git") / "cost").read_text() == "3"


@pytest.fixture
def socket_file(repo, tmp_path, monkeypatch):
    """Stands for the daemon's socket. The owner of `repo` is another user, who is in its group."""
    if os.geteuid():
        pytest.skip("only root can give a repository away")
    repo.add(1)
    (repo.path / "cost").write_text("2")
    member, path = pwd.getpwnam("nobody"), tmp_path / "socket"
    subprocess.run(["chown", "-R", "nobody", repo.path], check=True)
    path.touch()
    os.chown(path, 0, member.pw_gid)
    path.chmod(0o660)
    monkeypatch.setattr(owners, "_sockets", [path])
    return path


def test_a_members_repository_is_fetched_with_its_edits(socket_file, fetched, tmp_path):
    source = fetched()
    for commit, cost in ((source.resolve(), "1"), (source.snapshot(), "2")):
        source.check_out(commit, tmp_path / "at")
        assert (tmp_path / "at/cost").read_text() == cost


def test_a_members_files_in_lfs_are_checked_out(socket_file, repo, checked_out):
    subprocess.run(["chown", "-R", "root", repo.path], check=True)
    add_large_file(repo)
    subprocess.run(["chown", "-R", "nobody", repo.path], check=True)
    assert (checked_out() / "cost").read_text() == "3"


def test_a_socket_that_is_closed_to_the_group_trusts_no_member(socket_file, fetched):
    socket_file.chmod(0o600)
    with pytest.raises(Refused, match="may not use this daemon"):
        fetched()


def test_a_strangers_repository_in_a_members_folder_is_refused(socket_file, repo, fetched):
    os.chown(repo.path / ".git", 54321, -1)
    with pytest.raises(Refused, match="belongs to uid 54321"):
        fetched()
    assert git.Git(repo.path).ask("status") is None
