import shutil

import pytest

from sweepd.engine.services.source import git, mirror
from sweepd.model.base.errors import Refused, TryLater
from sweepd.model.base.masking import hide_logins
from tests.support import commits
from tests.support.daemon import is_alive, wait_for
from tests.support.git_server import LOGIN, serving


def test_a_shallow_clone_in_place_of_a_full_one_gives_its_own_commit(repo, fetched, checked_out):
    repo.add(1, 2)
    commits.Commits(repo.path.parent, "ci", [str(repo.path)])
    fetched("ci")
    repo.add(3, 4)
    repo.shallow_clone()
    assert (checked_out("ci") / "cost").read_text() == "4"


def test_missing_history_is_named_and_is_found_once_the_clone_is_deepened(repo, fetched):
    first, *rest = repo.add(1, 2, 3)
    repo.git("tag", "v1", first)
    clone = repo.shallow_clone()
    clone.git("fetch", "-q", "--depth=1", "origin", "tag", "v1")
    source = fetched("ci", "v1")
    for question in (
        lambda: source.resolve("HEAD~1"),
        lambda: source.merge_base(first, rest[-1]),
        lambda: source.every_commit(rest[-1], first),
    ):
        with pytest.raises(Refused, match="git fetch --unshallow"):
            question()
    clone.git("fetch", "-q", "--unshallow")
    assert fetched("ci").every_commit(rest[-1], first) == rest


def test_shallow_clones_of_consecutive_commits_join_up(repo, fetched):
    made = []
    for cost in range(3):
        made += repo.add(cost)
        repo.shallow_clone()
        source = fetched("ci")
    assert source.commits(made[-1]) == made and not source.is_shallow


def test_a_partial_clone_is_filled_in_from_its_origin(repo, checked_out):
    first, _ = repo.add(1, 2)
    repo.git("config", "uploadpack.allowFilter", "true")
    clone = commits.Commits(repo.path.parent, "ci", ["--filter=blob:none", repo.path.as_uri()])
    clone.add(3)
    assert (checked_out("ci") / "cost").read_text() == "3"
    assert (checked_out("ci", first) / "cost").read_text() == "1"


def test_a_folder_inside_a_repository_is_refused_with_the_fix(repo, fetched):
    (repo.path / "bench").mkdir()
    with pytest.raises(Refused, match=f"only a folder of the repository {repo.path}; set source"):
        fetched("repo/bench")


def test_history_keeps_what_a_shallow_clone_cannot_see(daemon):
    repo, made = commits.Commits(daemon.folder), []
    for cost in (1, 2, 3):
        made.append(repo.add(0, cost)[-1])
        repo.shallow_clone()
        daemon.run(commits.SWEEP.replace('"repo"', '"ci"'))
        series = daemon.get("/sweeps/sweep/history", metric="cost")["series"]
    assert [point["build"] for point in series[0]["points"]] == made


def test_branch_means_the_branch_and_a_build_means_the_tag(repo, fetched):
    tagged, tip = repo.add(1, 2)
    repo.git("tag", "v2", tagged)
    repo.git("branch", "v2", tip)
    assert fetched(branch="v2").resolve() == tip
    source = fetched("repo", "v2")
    assert (source.resolve("v2"), source.resolve("heads/v2")) == (tagged, tip)
    assert "both a tag and a branch" in source.notices[0]


def test_only_what_is_named_is_fetched_and_no_name_is_stale(repo, fetched):
    first, second = repo.add(1, 2)
    repo.git("tag", "nightly", first)
    repo.git("switch", "-qc", "side")
    [side] = repo.add(3)
    repo.git("switch", "-q", "main")
    assert fetched().find("nightly") == first and not fetched().find(side)
    assert fetched("repo", "side~1").resolve("side~1") == second
    repo.git("tag", "-f", "nightly", second)
    repo.git("branch", "-qD", "side")
    assert fetched().resolve("nightly") == second
    with pytest.raises(Refused, match="has no commit 'side'"):
        fetched("repo", "side").resolve("side")


def test_names_mean_what_they_do_in_a_clone_made_by_ci(repo, fetched):
    first, second = repo.add(1, 2)
    clone = commits.Commits(repo.path.parent, "ci", [str(repo.path)])
    clone.git("switch", "-q", "--detach", first)
    clone.git("branch", "-qD", "main")
    clone.git("fetch", "-q", "origin", "main")
    for name in ("main", "origin/main", "FETCH_HEAD", "@{1}"):
        assert fetched("ci", name).resolve(name) == second


def test_a_server_gives_pull_requests_and_short_ids_of_other_branches(repo, fetched, tmp_path):
    first, side, pull = repo.add(1, 2, 3)
    repo.git("update-ref", "refs/pull/7/head", pull)
    repo.git("branch", "side", side)
    repo.git("reset", "-q", "--hard", first)
    with serving(tmp_path) as host:
        source = fetched(f"http://{LOGIN}@{host}/repo")
        assert (source.resolve(side[:8]), source.resolve("pull/7/head")) == (side, pull)


@pytest.fixture
def ssh(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "ssh").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "ssh").chmod(0o755)
        monkeypatch.setenv("GIT_SSH_COMMAND", str(tmp_path / "ssh"))
        monkeypatch.setenv("GIT_SSH_VARIANT", "ssh")

    return install


def test_silence_ends_git_and_its_ssh(ssh, fetched, tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "GIT_ANSWER_SECONDS", 2)
    ssh(f"trap '' TERM; echo $$ > {tmp_path}/pid; exec sleep 600")
    with pytest.raises(TryLater, match="silence"):
        fetched("localhost:repo")
    wait_for(lambda: not is_alive(int((tmp_path / "pid").read_text())))


def test_a_command_that_reports_progress_may_outlast_the_limit(tmp_path):
    slow = {"alias.slow": "!for n in $(seq 30); do echo . >&2; sleep 0.1; done; echo done"}
    assert git.Git(tmp_path, slow)("slow", patience=2) == "done"


def test_ssh_has_no_terminal_and_all_of_the_error_is_shown(ssh, fetched):
    ssh("true > /dev/tty; echo 'Permission denied (publickey).' >&2; exit 255")
    with pytest.raises(Refused, match=r"(?s)/dev/tty.*publickey.*Could not read from remote"):
        fetched("localhost:repo")


def test_a_password_is_used_but_never_stored_or_shown(daemon):
    commits.Commits(daemon.folder).add(1)
    with serving(daemon.folder) as host:
        sweep = commits.SWEEP.replace('"repo"', f'"http://{LOGIN}@{host}/repo"')
        assert daemon.run(sweep)["phase"] == "succeeded"
        assert daemon.get("/sweeps/sweep/history")["series"][0]["points"]
        daemon.write("wrong.toml", sweep.replace("s3cret-word", "s3cret-typo"))
        said = daemon.cli("run", "wrong.toml", status=2).stderr
        assert "Authentication failed" in said
        # This fetches with the stored sweep alone.
        daemon.post("/sweeps/sweep/import", {"text": "build,metric,value\nmain,cost,1"})
    stored = b"".join(path.read_bytes() for path in daemon.state.glob("sweepd.db*"))
    assert host.encode() in stored
    assert b"s3cret" not in stored and "s3cret" not in said + daemon.log()


def test_a_mirror_that_is_named_after_its_password_is_still_used(repo, fetched, tmp_path):
    repo.add(1)
    with serving(tmp_path) as host:
        url = f"http://{LOGIN}@{host}/repo"
        released = tmp_path / "own/sources" / mirror.folder_name(url)
        shutil.copytree(repo.path / ".git", released)
        (released / "config").write_text("[core]\nbare = true")
        assert fetched(url).mirror.path == fetched(hide_logins(url)).mirror.path == released
    assert [each.path for each in mirror.mirrors(tmp_path / "own")] == [released]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://token@host/a@b", "https://***@host/a@b"),
        ("https://me:p@ss@host:8443/a", "https://***@host:8443/a"),
        ("https://me:p/ss@host/a", "https://***@host/a"),
        ("https://host:8443/a@b", "https://host:8443/a@b"),
        ("ssh://git@host:22/a@b", "ssh://git@host:22/a@b"),
        ("git@host:a", "git@host:a"),
    ],
)
def test_only_logins_are_hidden(url, shown):
    assert hide_logins(url) == shown
