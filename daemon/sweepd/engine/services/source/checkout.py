"""Working trees: checks a commit out of a mirror, and commits the files on disk into one.

A checkout is what `git clone --recurse-submodules` would make. For a snapshot, git works on a copy
of the index and writes its objects elsewhere, so the user's repository is unchanged.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from sweepd.engine.services.source.git import Git, Remote
from sweepd.engine.services.source.mirror import Mirror, Refs, object_format, refs_in
from sweepd.engine.services.source.owners import safe_directories
from sweepd.model.base.errors import Refused

_GITLINK = "160000"
_ALTERNATES = ".git/objects/info/alternates"
_CHECKED_OUT = ".git/sweepd-checked-out"
_HISTORY_PACKS = 32
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_REVIEW_FIRST = "a sandboxed run cannot follow that, so merge that change into the branch first"
_LFS_OFF = {"filter.lfs.process": "", "filter.lfs.smudge": "", "filter.lfs.required": "false"}


def check_out(
    mirror: Mirror, remotes: Sequence[Remote], commit: str, target: Path, reviewed: str | None
) -> None:
    """Checks out a commit that the mirror has, with its submodules and its files in Git LFS.

    Those come from the first remote that has them. `reviewed` is given for a sandbox. The daemon
    fetches with its own credentials, so it then fetches only from where the reviewed commit would,
    and the checkout holds nothing but its own commit's history.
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
    if links := _gitlinks(git):
        known = {path: _entry(mirror, reviewed, path) for path in links} if reviewed else None
        _fill_submodules(mirror, remotes, git, links, known)
    (target / _CHECKED_OUT).touch()


def checked_out_at(target: Path) -> int:
    """Returns the time, in nanoseconds, after which no file of a checkout is the commit's own."""
    try:
        return (target / _CHECKED_OUT).lstat().st_mtime_ns
    except OSError:
        return 0


def make_portable(target: Path) -> None:
    """Replaces a fresh checkout's repository by a small one that needs no mirror.

    It has the commits and tags that lead to HEAD, and HEAD's trees, which is what `git describe`
    and `git status` need. The packs are cut where a later commit's would be, so most are the same.
    """
    git = Git(target)
    for path in _gitlinks(git):
        if (target / path / ".git").is_dir():
            make_portable(target / path)
    head, refs = git("rev-parse", "HEAD"), refs_in(git, "--merged=HEAD")
    packs: list[list[str]] = [[]]
    commits = git("rev-list", "--reverse", head).split()
    usual_length = 32 << (len(commits) // 32 // _HISTORY_PACKS).bit_length()
    for commit in commits:
        if int(commit, 16) % usual_length == 0:
            packs.append([])
        packs[-1].append(commit)
    trees = [entry.split()[2] for entry in git.entries("ls-tree", "-r", "-d", head)]
    gitlinks = set(_gitlinks(git).values())
    packs[-1] += [git("rev-parse", "HEAD^{tree}"), *(x for x in trees if x not in gitlinks)]
    packs.append(sorted(set(refs.values()) - {each for pack in packs for each in pack}))
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        Git(Path(scratch))("init", "--quiet", "--template=", object_format(head))
        new = Path(scratch, ".git")
        for pack in filter(None, packs):
            flags = ["--quiet", "--window=0", "--no-reuse-delta", str(new / "objects/pack/pack")]
            git("pack-objects", *flags, stdin="".join(f"{each}\n" for each in pack))
        (new / "HEAD").write_text(f"{head}\n")
        lines = "".join(f"{to} {name}\n" for name, to in refs.items())
        (new / "packed-refs").write_bytes(os.fsencode(lines))
        with contextlib.suppress(FileNotFoundError):
            shutil.copy(target / ".git/shallow", new)
        shutil.rmtree(target / ".git")
        new.rename(target / ".git")


def move_head(mirror: Mirror, remote: Remote, commit: str, target: Path) -> None:
    """Points HEAD at the commit, in a checkout made from another commit with the same files.

    The checkout is left alone if a build has since removed its repository, or checked other files
    out.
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
    """Returns the id of what a commit has at a path, or "" if it has nothing there."""
    return mirror.git.ask("rev-parse", "--verify", f"{commit}:{path}") or ""


def _gitlinks(git: Git) -> dict[str, str]:
    """Returns the commit of each submodule in the index, by its path."""
    entries = (entry.split("\t", 1) for entry in git.entries("ls-files", "--stage"))
    return {path: facts.split()[1] for facts, path in entries if facts.startswith(_GITLINK)}


def _borrow(mirror: Mirror, git: Git) -> None:
    """Lends the mirror's objects to a checkout.

    `git clone --shared` will not do, since it copies a shallow mirror, and only its branches.
    """
    alternates, shallow = git.folder / _ALTERNATES, git.folder / ".git/shallow"
    lenders = alternates.read_bytes().splitlines() if alternates.exists() else []
    lenders = [*filter(os.path.isdir, lenders), os.fsencode(mirror.path / "objects")]
    alternates.write_bytes(b"".join(each + b"\n" for each in dict.fromkeys(lenders)))
    shallow.unlink(missing_ok=True)
    if cut := mirror.cut_commits():
        shallow.write_text("".join(f"{each}\n" for each in cut))


def _keep_only(commit: str, mirror: Mirror, git: Git) -> None:
    """Copies a commit's history and stops borrowing, since the mirror holds other runs' files."""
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
        puller = remote.reach(git).with_config({"remote.lfs.url": url})
        if (own := remote.local) and safe_directories(own.folder):
            # Git LFS cannot be told that another user's repository is safe to pull from, but it
            # does copy the files that lie beside borrowed objects.
            objects = own.folder / own("rev-parse", "--git-path", "objects")
            puller = puller.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES=str(objects))
        puller("lfs", "pull", "lfs")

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
    """Returns the keys of each section of `.gitmodules`, by the submodule's path."""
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


def edited_files(git: Git) -> list[str]:
    """Returns the tracked files that differ from HEAD."""
    changes = git.entries("status", "--porcelain", "--no-renames", "--untracked-files=no")
    return [change[3:] for change in changes]


def snapshot(mirror: Mirror, folder: Path, *, is_submodule: bool = False) -> str:
    """Commits a folder's files into the mirror, and returns the commit's id.

    The same files on the same HEAD give the same commit. A clean submodule gives its HEAD.
    """
    own = Git(folder)
    head = own.ask("rev-parse", "--verify", "HEAD")
    if not (head and mirror.obtain(Remote(str(folder)), head)):
        raise Refused(f"source: cannot read HEAD in {folder}; make a first commit there")
    with tempfile.TemporaryDirectory(dir=mirror.path) as scratch:
        git = _writing_to(Path(scratch), own).with_config({"lfs.storage": str(mirror.path / "lfs")})
        _trust_no_flags(git)
        git("add", "--all", "--verbose")
        for path in _gitlinks(git):
            if os.path.exists(folder / path / ".git"):
                commit = snapshot(mirror.of_submodule(path), folder / path, is_submodule=True)
                git("update-index", "--cacheinfo", f"{_GITLINK},{commit},{path}")
        tree = git("write-tree")
        if is_submodule and tree == git("rev-parse", f"{head}^{{tree}}"):
            return head
        commit = _commit(git, tree, head)
        pack = str(mirror.path / "objects/pack/pack")
        git("pack-objects", "--revs", "--progress", pack, stdin=f"{commit}\n^{head}\n")
    return commit


def _writing_to(scratch: Path, git: Git) -> Git:
    index, objects = (
        git.folder / git("rev-parse", "--git-path", name) for name in ("index", "objects")
    )
    with contextlib.suppress(FileNotFoundError):
        shutil.copy2(index, scratch / "index")  # by its time, git knows which entries to doubt
    (scratch / "objects/info").mkdir(parents=True)
    (scratch / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
    return git.with_config({"core.splitIndex": "false", "core.safecrlf": "false"}).with_env(
        GIT_INDEX_FILE=str(scratch / "index"), GIT_OBJECT_DIRECTORY=str(scratch / "objects")
    )


def _trust_no_flags(git: Git) -> None:
    """Clears the index's flags that would make `git add` pass over an edited file."""
    marked = [entry[2:] for entry in git.entries("ls-files", "-v") if entry[0] in "hSs"]
    if paths := "".join(f"{path}\0" for path in marked if os.path.lexists(git.folder / path)):
        for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
            git("update-index", flag, "-z", "--stdin", stdin=paths)


def _commit(git: Git, tree: str, parent: str) -> str:
    """Makes a commit with its parent's date, since the present time would give it a new id."""
    time = git("rev-list", "--no-walk", "--timestamp", parent).split()[0]
    who = f"sweepd <> {time} +0000"
    text = f"tree {tree}\nparent {parent}\nauthor {who}\ncommitter {who}\n\n"
    subject = f"The files on disk, on top of {parent[:12]}\n"
    return git("hash-object", "-t", "commit", "-w", "--stdin", stdin=text + subject)
