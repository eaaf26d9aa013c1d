"""A bare repository that holds what has been fetched, and never loses a commit."""

import hashlib
import os
import re
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from sweepd.engine.services.source.git import Git, Remote
from sweepd.engine.services.source.owners import ownership_fault
from sweepd.model.base.builds import is_full_id
from sweepd.model.base.errors import Refused

GIT_ANSWER_SECONDS = 120
THEIR_HEAD = "refs/source/HEAD"
_ASKED_FOR = "refs/source/asked"
_UPSTREAM = "refs/source/upstream"
_USE_NOTE = "FETCH_HEAD"  # git writes it at every fetch
_KINDS = ("refs/heads/", "refs/tags/", "refs/remotes/")
_locks: defaultdict[Path, threading.RLock] = defaultdict(threading.RLock)

Refs = dict[str, str]
"""Object ids by full name."""


def folder_name(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def mirrors(state_dir: Path) -> list["Mirror"]:
    paths = sorted(state_dir.glob("sources/*"))
    return [Mirror(path) for path in paths if path.is_dir() and not path.is_symlink()]


def _refs(listing: str) -> Refs:
    pairs = (line.split("\t") for line in listing.split("\n") if line)
    return {name: target for target, name in pairs if not name.endswith("^{}")}


def refs_in(git: Git, *filters: str) -> Refs:
    return _refs(git("for-each-ref", "--format=%(objectname)\t%(refname)", *filters, *_KINDS))


class Mirror:
    def __init__(self, path: Path) -> None:
        self.path, self.lock = path, _locks[path]
        self.git = Git(path, env={"GIT_DIR": str(path)})

    @property
    def exists(self) -> bool:
        return (self.path / "HEAD").exists()

    def create(self, like_id: str) -> None:
        with self.lock:
            if not self.exists:
                self.path.mkdir(parents=True, exist_ok=True)
                self.git("init", "--quiet", "--bare", object_format(like_id))

    def of_submodule(self, path: str) -> "Mirror":
        """Returns a submodule's mirror, which lies inside this one so as to be kept as long."""
        return Mirror(self.path / "submodules" / folder_name(path))

    def commit(self, revision: str) -> str | None:
        if not self.exists:
            return None
        return self.git.ask("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")

    def refs(self) -> Refs:
        return refs_in(self.git)

    def list_remote(self, remote: Remote) -> Refs:
        """Lists a remote's refs. A server, which may have one per review, is asked for fewer."""
        self.path.mkdir(parents=True, exist_ok=True)
        flags = remote.fetch_options if remote.path else ["--heads", "--tags"]
        git = remote.reach(self.git)
        try:
            return _refs(git("ls-remote", *flags, "--", remote.url, patience=GIT_ANSWER_SECONDS))
        except Refused:
            if remote.local and (fault := ownership_fault(remote.local.folder)):
                raise Refused(f"source: {fault}") from None
            if top := remote.enclosing:
                fault = f"{remote.url} is only a folder of the repository {top}"
                raise Refused(f'source: {fault}; set source.git to its top, as ".." does') from None
            raise

    def forget_all_but(self, theirs: Refs) -> None:
        """Deletes refs that the remote lacks, and moved tags, which the next fetch brings back."""
        stale = [
            name
            for name, target in self.refs().items()
            if name not in theirs or (name.startswith("refs/tags/") and theirs[name] != target)
        ]
        if stale:
            self.git("update-ref", "--stdin", stdin="".join(f"delete {name}\n" for name in stale))

    def fetch(self, remote: Remote, refspecs: Sequence[str]) -> None:
        """Fetches these refspecs, with the tags that point into what is fetched."""
        try:
            self._fetch(remote, refspecs)
        except Refused:
            if not (remote.is_partial and remote.upstream):
                raise
            # It can give only the commits that were made in it, so the rest must be here first.
            try:
                self._fetch(remote.upstream, [f"+refs/heads/*:{_UPSTREAM}/*"], "--no-tags")
            except Refused as error:
                raise Refused(
                    f"source: {remote.url} is a partial clone, and what it lacks cannot be had "
                    "from its origin; clone it without --filter, or mend this: "
                    + str(error).removeprefix("source: ")
                ) from None
            self._fetch(remote, refspecs)

    def _fetch(self, remote: Remote, refspecs: Sequence[str], *flags: str) -> None:
        with self.lock:
            # A shallow source may have been deepened since the last time.
            depth = ["--unshallow"] if self.cut_commits() else []
            options = ["--progress", "--update-shallow", "--no-recurse-submodules", "--no-prune"]
            options += remote.fetch_options
            wanted = "".join(f"{each}\n" for each in refspecs)
            git = remote.reach(self.git)
            git("fetch", *options, *flags, *depth, "--stdin", "--", remote.url, stdin=wanted)
            self._join_history()

    def fetch_one(self, remote: Remote, name: str) -> str | None:
        """Fetches a full id or a ref of any kind, and returns its commit, or None if refused."""
        with self.lock:
            try:
                self.fetch(remote, [f"+{name}:{_ASKED_FOR}"])
            except Refused:
                return None
            return self.commit(name if is_full_id(name) else _ASKED_FOR)

    def fetch_all(self, remote: Remote) -> None:
        self.fetch(remote, [f"+{kind}*:{kind}*" for kind in _KINDS])

    def obtain(self, remote: Remote, commit: str) -> bool:
        """Makes sure that the mirror has a commit. Returns False if the remote lacks it too."""
        if not self.commit(commit):
            self.create(commit)
            if not self.fetch_one(remote, commit):  # some servers give only what a ref leads to
                self.fetch_all(remote)
                return self.commit(commit) is not None
        return True

    def cut_commits(self) -> set[str]:
        """Returns the commits whose parents a shallow source did not have."""
        try:
            return set((self.path / "shallow").read_text().split())
        except FileNotFoundError:
            return set()

    def _join_history(self) -> None:
        """Removes the cuts that git copied from a shallow source, where the parents are here."""
        if not (cut := self.cut_commits()):
            return
        uncut = self.git.with_env(GIT_SHALLOW_FILE="")
        listed = uncut("cat-file", "--batch", stdin="\n".join(cut) + "\n")
        found = re.findall(r"^(\w+) commit \d+\ntree \w+\n((?:parent \w+\n)*)", listed, re.M)
        parents = {commit: lines.split()[1::2] for commit, lines in found}
        asked = "".join(f"{parent}\n" for each in parents.values() for parent in each)
        missing = set(re.findall(r"(\w+) missing", uncut("cat-file", "--batch-check", stdin=asked)))
        left = sorted(commit for commit in cut if missing.intersection(parents.get(commit, ())))
        if not left:
            (self.path / "shallow").unlink()
        elif len(left) < len(cut):
            self.write("shallow", "".join(f"{commit}\n" for commit in left))

    def write(self, name: str, text: str) -> None:
        """Writes a file of the mirror in one step, readable by the daemon's user alone."""
        with tempfile.NamedTemporaryFile("w", dir=self.path, delete=False) as file:
            file.write(text)
        os.replace(file.name, self.path / name)

    def note_use(self) -> None:
        (self.path / _USE_NOTE).touch()

    def last_used(self) -> float:
        """Returns the time at which the mirror was last fetched into or checked out."""
        note = self.path / _USE_NOTE
        return (note if note.exists() else self.path).stat().st_mtime

    def compact(self) -> bool:
        """Pack what fetches left loose. True if that left fewer files.

        Every object stays, reachable or not: a checkout may borrow it, and `retry` may ask for a
        commit that its branch has lost. Large packs are left alone, so the cost follows what is
        new.
        """

        def count_files() -> int:
            patterns = ("objects/??/*", "objects/pack/*.pack")
            return sum(1 for pattern in patterns for _ in self.path.glob(pattern))

        inner = [Mirror(path).compact() for path in self.path.glob("submodules/*")]
        if (before := count_files()) > 1:
            self.git("repack", "--quiet", "-d", "--geometric=2")
            with self.lock:
                self.git("pack-refs", "--all")
        return any(inner) or count_files() < before

    def drop(self, unused_since: float, scratch: Path) -> bool:
        """Removes the mirror in one step, unless it has been used since. Tells whether it did."""
        with tempfile.TemporaryDirectory(dir=scratch) as trash, self.lock:
            if self.last_used() >= unused_since:
                return False
            shutil.move(self.path, trash)
        return True


def object_format(like_id: str) -> str:
    return f"--object-format={'sha256' if len(like_id) == 64 else 'sha1'}"
