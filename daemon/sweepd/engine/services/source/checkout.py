"""Makes what `git clone --recurse-submodules` would, out of mirrors."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from sweepd.engine.services.source.git import Git, Remote
from sweepd.engine.services.source.mirror import Mirror, Refs, object_format, refs_in
from sweepd.model.base.errors import Refused

GITLINK = "160000"
_ALTERNATES = ".git/objects/info/alternates"
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_REVIEW_FIRST = "a sandboxed run cannot follow that, so merge that change into the branch first"
_LFS_OFF = {"filter.lfs.process": "", "filter.lfs.smudge": "", "filter.lfs.required": "false"}


def check_out(
    mirror: Mirror, remotes: Sequence[Remote], commit: str, target: Path, reviewed: str | None
) -> None:
    """The mirror has the commit. What else is needed comes from the first remote that has it.

    `reviewed` is given for a sandbox. The daemon fetches with its own credentials, so then only
    from where that commit would, and the checkout holds nothing but its own commit's history.
    """
    for name in (".gitmodules", ".lfsconfig"):
        if reviewed and _entry(mirror, commit, name) != _entry(mirror, reviewed, name):
            raise Refused(f"source: {commit[:12]} changes {name}; {_REVIEW_FIRST}")
    target.mkdir(parents=True, exist_ok=True)
    git = Git(target)
    git("init", "--quiet", "--template=", object_format(commit))
    _borrow(mirror, git)
    if reviewed:
        _keep_only(commit, mirror, git)
    else:
        _copy_refs(mirror.refs(), git)
    git("remote", "add", "--", "origin", remotes[0].url)
    git.with_config(_LFS_OFF)("checkout", "--progress", "--detach", commit)
    _fill_large_files(mirror, remotes, git)
    if links := gitlinks(git):
        known = {path: _entry(mirror, reviewed, path) for path in links} if reviewed else None
        _fill_submodules(mirror, remotes, git, links, known)


def move_head(mirror: Mirror, remote: Remote, commit: str, target: Path) -> None:
    """For a checkout that was made earlier, maybe of another commit or clone with these files.

    It is left alone if a build has since removed its repository, or checked other files out.
    """
    if not (target / _ALTERNATES).exists():
        return
    git = Git(target)
    _borrow(mirror, git)
    # HEAD cannot be read if it came from a mirror that has since been dropped.
    if git.ask("rev-parse", "HEAD^{tree}") in (None, _entry(mirror, commit, "")):
        git("update-ref", "--no-deref", "HEAD", commit)
        git("config", "remote.origin.url", remote.url)
        with contextlib.suppress(Refused):  # an old branch `a` leaves no room for a new `a/b`
            _copy_refs(mirror.refs(), git)


def _entry(mirror: Mirror, commit: str, path: str) -> str:
    """The id of what a commit has at a path. Empty if nothing."""
    return mirror.git.ask("rev-parse", "--verify", f"{commit}:{path}") or ""


def gitlinks(git: Git) -> dict[str, str]:
    """The commit of each submodule in the index, by its path."""
    entries = (entry.split("\t", 1) for entry in git.entries("ls-files", "--stage"))
    return {path: facts.split()[1] for facts, path in entries if facts.startswith(GITLINK)}


def _borrow(mirror: Mirror, git: Git) -> None:
    """Like `clone --shared`, which would copy a shallow mirror, and only its branches."""
    alternates, shallow = git.folder / _ALTERNATES, git.folder / ".git/shallow"
    lenders = alternates.read_bytes().splitlines() if alternates.exists() else []
    lenders = [*filter(os.path.isdir, lenders), os.fsencode(mirror.path / "objects")]
    alternates.write_bytes(b"".join(each + b"\n" for each in dict.fromkeys(lenders)))
    shallow.unlink(missing_ok=True)
    if cut := mirror.cut_commits():
        shallow.write_text("".join(f"{each}\n" for each in cut))


def _keep_only(commit: str, mirror: Mirror, git: Git) -> None:
    """Copy a commit's history and stop borrowing, since the mirror holds other runs' files too."""
    refs = refs_in(mirror.git, f"--merged={commit}")
    wanted = "".join(f"{each}\n" for each in {commit, *refs.values()})
    pack = str(git.folder / ".git/objects/pack/pack")
    git("pack-objects", "--revs", "--progress", "--delta-base-offset", pack, stdin=wanted)
    (git.folder / _ALTERNATES).unlink()
    _copy_refs(refs, git)


def _copy_refs(refs: Refs, git: Git) -> None:
    has = refs_in(git)
    wanted = {
        name.replace("refs/heads/", "refs/remotes/origin/", 1): target
        for name, target in refs.items()
        if not name.startswith("refs/remotes/")
    }
    if new := [f"update {name} {to}\n" for name, to in wanted.items() if has.get(name) != to]:
        git("update-ref", "--stdin", stdin="".join(new))
        git("pack-refs", "--all")


def _fill_large_files(mirror: Mirror, remotes: Sequence[Remote], git: Git) -> None:
    tracked = git.entries("ls-files", "--", ":(attr:filter=lfs)")
    if not (pointer := next((path for path in tracked if _is_pointer(git.folder / path)), None)):
        return
    if git.ask("lfs", "version") is None:
        raise Refused(f"source: {pointer} is in Git LFS; install git-lfs on the daemon's host")
    git("lfs", "install", "--local", "--force", "--skip-repo")
    git("config", "lfs.storage", str(mirror.path / "lfs"))

    def pull(remote: Remote) -> None:
        url = remote.path.as_uri() if remote.path else remote.url
        remote.reach(git).with_config({"remote.lfs.url": url})("lfs", "pull", "lfs")

    _with_any(_and_upstreams(remotes), pull, "the files in Git LFS")


def _is_pointer(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER


def _fill_submodules(
    mirror: Mirror,
    remotes: Sequence[Remote],
    git: Git,
    links: dict[str, str],
    reviewed: dict[str, str] | None,
) -> None:
    declared = _declared_submodules(git)
    for path, commit in links.items():
        was = reviewed[path] if reviewed else None
        if reviewed and not was:
            raise Refused(f"source: the submodule {path} is new; {_REVIEW_FIRST}")
        inner, keys = mirror.of_submodule(path), declared.get(path, {})
        # A clone on this host has commits that were never pushed, and needs no network.
        places = [Remote(str(own.folder / path)) for each in remotes if (own := each.worktree)]
        places = [place for place in places if place.worktree]
        if url := keys.get("url"):
            places += [each.submodule(url) for each in _and_upstreams(remotes)]
        is_wanted = url and keys.get("update") != "none"
        if places and (is_wanted or inner.commit(commit)):
            for each in {commit, was or commit}:
                _obtain(inner, list(dict.fromkeys(places)), each, path)
            check_out(inner, places, commit, git.folder / path, was)
            if url:
                git("config", f"submodule.{keys['name']}.url", places[0].url)


def _declared_submodules(git: Git) -> dict[str, dict[str, str]]:
    """The keys of each section of `.gitmodules`, by its path."""
    sections: dict[str, dict[str, str]] = {}
    if os.path.lexists(git.folder / ".gitmodules"):
        for entry in git.entries("config", "--blob=HEAD:.gitmodules", "--list"):
            key, _, value = entry.partition("\n")
            name, _, last = key.removeprefix("submodule.").rpartition(".")
            sections.setdefault(name, {"name": name})[last] = value
    return {keys["path"].rstrip("/"): keys for keys in sections.values() if "path" in keys}


def _obtain(mirror: Mirror, remotes: Sequence[Remote], commit: str, path: str) -> None:
    def fetch(remote: Remote) -> None:
        if not mirror.obtain(remote, commit):
            raise Refused(f"it has no commit {commit}; push that commit")

    _with_any(remotes, fetch, f"the submodule {path}")


def _and_upstreams(remotes: Sequence[Remote]) -> list[Remote]:
    return list(dict.fromkeys([*remotes, *(each.upstream for each in remotes if each.upstream)]))


def _with_any(remotes: Iterable[Remote], fetch: Callable[[Remote], None], what: str) -> None:
    faults = []
    for remote in remotes:
        try:
            return fetch(remote)
        except Refused as error:
            faults.append(f"from {remote.url}: {str(error).removeprefix('source: ')}")
    raise Refused(f"source: cannot fetch {what} " + "\nnor ".join(faults))
