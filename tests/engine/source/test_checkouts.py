import shutil
import subprocess

import pytest

from sweepd.engine.services.source.git import Remote
from sweepd.model.base.errors import Refused
from tests.support.commits import Commits
from tests.support.git_server import LOGIN, serving
from tests.support.needs import need_program


def git_says(folder, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=folder, text=True).strip()


@pytest.fixture
def nested(repo, tmp_path):
    """`repo` holds `lib`, which holds `deep`, each by a relative URL."""
    Commits(tmp_path, "deep").add("deep")
    lib = Commits(tmp_path, "lib")
    lib.add("lib")
    lib.add_submodule("../deep", "deep")
    repo.add(1)
    repo.add_submodule("../lib", "third party/lib")
    lib.add("too new")
    return repo


def test_submodules_come_from_a_server_with_its_login(nested, checked_out, tmp_path):
    nested.git("tag", "-am", "First", "v1")
    with serving(tmp_path) as host:
        at = checked_out(f"http://{LOGIN}@{host}/repo")
    assert (at / "third party/lib/cost").read_text() == "lib"
    assert (at / "third party/lib/deep/cost").read_text() == "deep"
    assert git_says(at, "describe", "--dirty") == "v1"
    assert not git_says(at, "submodule", "status").startswith(("-", "+"))
    assert "s3cret" not in (at / ".git/config").read_text()


def test_a_relative_url_also_starts_at_a_clones_origin(nested, checked_out, tmp_path):
    Commits(tmp_path, "far/clone", [str(nested.path)])
    assert (checked_out("far/clone") / "third party/lib/deep/cost").read_text() == "deep"


def test_a_submodules_unpushed_commit_is_used_or_else_named(nested, checked_out, tmp_path):
    nested.git("-C", "third party/lib", "commit", "-q", "--allow-empty", "-m", "Unpushed")
    nested.git("commit", "-qam", "Move lib")
    assert git_says(checked_out() / "third party/lib", "log", "-1", "--format=%s") == "Unpushed"
    Commits(tmp_path, "bare", ["--bare", str(nested.path)])
    with pytest.raises(Refused, match=r"submodule third party/lib .* push that commit"):
        checked_out("bare")


def test_a_servers_submodule_cannot_name_a_local_path(repo, checked_out, tmp_path):
    Commits(tmp_path, "lib").add(1)
    repo.add_submodule(str(tmp_path / "lib"), "lib")
    with serving(tmp_path) as host, pytest.raises(Refused, match="'file' not allowed"):
        checked_out(f"http://{LOGIN}@{host}/repo")


@pytest.mark.parametrize(
    ("base", "url", "joined"),
    [
        ("https://host/team/app.git/", "../../other/lib.git", "https://host/other/lib.git"),
        ("git@host:team/app", "../lib", "git@host:team/lib"),
        ("git@host:app", "../lib", "git@host:lib"),
        ("/srv/app", "./lib", "/srv/app/lib"),
    ],
)
def test_relative_urls(base, url, joined):
    assert Remote(base).submodule(url).url == joined


@pytest.fixture
def large(repo):
    need_program("git-lfs")
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "cost")
    repo.git("add", ".gitattributes")
    repo.add("old", "new")
    return repo


def test_large_files_come_from_the_source_or_its_origin(large, checked_out, tmp_path):
    Commits(tmp_path, "clone", [large.path.as_uri()])
    for build, content in (("HEAD", "new"), ("HEAD~1", "old")):
        at = checked_out("clone", build)
        assert (at / "cost").read_text() == content and not git_says(at, "status", "--short")


def test_a_pointer_is_never_taken_for_its_file(large, checked_out, tmp_path, monkeypatch):
    shutil.rmtree(large.path / ".git/lfs/objects")
    with pytest.raises(Refused, match="cannot fetch the files in Git LFS"):
        checked_out()
    (tmp_path / "bin").mkdir()
    for program in ("git", "rm"):
        (tmp_path / "bin" / program).symlink_to(need_program(program))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(Refused, match="cost is in Git LFS; install git-lfs"):
        checked_out()


def test_a_bundle_of_a_sha256_repository(tmp_path, checked_out):
    repo = Commits(tmp_path)
    shutil.rmtree(repo.path / ".git")
    repo.git("init", "-q", "--object-format=sha256")
    repo.add(7)
    repo.git("bundle", "create", "-q", "../repo.bundle", "--all")
    assert (checked_out("repo.bundle") / "cost").read_text() == "7"


@pytest.mark.parametrize(
    ("folder", "name"),
    [(".", ".gitmodules"), (".", ".lfsconfig"), ("third party/lib", ".gitmodules")],
)
def test_untrusted_code_cannot_say_where_to_fetch_from(nested, fetched, tmp_path, folder, name):
    def check_out():
        repository = fetched("repo", "fork", branch="main")
        repository.check_out(repository.resolve("fork"), tmp_path / "at", is_trusted=False)

    nested.git("checkout", "-qb", "fork")
    nested.add("from the fork")
    check_out()
    assert (tmp_path / "at/third party/lib/deep/cost").read_text() == "deep"
    nested.git("-C", folder, "config", "--file", name, "lfs.url", "../private")
    for each in dict.fromkeys([folder, "."]):
        nested.git("-C", each, "add", "--all")
        nested.git("-C", each, "commit", "-qm", "Point elsewhere")
    with pytest.raises(Refused, match=f"changes {name}; a sandboxed run cannot follow"):
        check_out()
