"""`[source]`: a mirror of the repository, and a checkout for each build. Calls here block."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections import defaultdict
from pathlib import Path

from sweepd.model.base.errors import Refused, TryLater
from sweepd.model.sweep.keys import Source

GIT_TIMEOUT_SECONDS = 900
_THEIR_HEAD = "refs/source/HEAD"
_USE_NOTE = "FETCH_HEAD"  # git writes it at every fetch
_REFS = [f"+refs/{kind}/*:refs/{kind}/*" for kind in ("heads", "tags", "remotes")]
_fetching: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


def _without_passwords(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]+@", "***@", text)


def _git(mirror: Path, *arguments: str) -> str:
    local = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # set when a git hook starts us
    environment = {name: value for name, value in os.environ.items() if name not in local}
    try:
        done = subprocess.run(
            # Checkouts borrow the mirror's objects, so none may ever be collected.
            ["git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *arguments],
            cwd=mirror,
            # In a mirror that is half made, git must not find a repository further up.
            env=environment
            | {"GIT_TERMINAL_PROMPT": "0", "GIT_CEILING_DIRECTORIES": str(mirror.parent)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=GIT_TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise TryLater(f"source: git {arguments[0]} timed out") from None
    except FileNotFoundError:
        raise Refused("source: cannot run git on the daemon's host; install it") from None
    if done.returncode:
        complaint = _without_passwords(done.stderr.strip().partition("\n")[0])
        raise Refused(f"source: git {arguments[0]} failed: {complaint}")
    return done.stdout.strip()


def mirrors(state_dir: Path) -> list[Path]:
    return sorted(path for path in state_dir.glob("sources/*") if path.is_dir())


def last_used(mirror: Path) -> float:
    """When it was last fetched into or checked out."""
    note = mirror / _USE_NOTE
    return (note if note.exists() else mirror).stat().st_mtime


def compact(mirror: Path) -> bool:
    """Pack what fetches left loose. True if that left fewer files.

    Every object stays, reachable or not: a checkout may borrow it, and `retry` may ask for a
    commit that its branch has lost. Large packs are left alone, so the cost follows what is new.
    """

    def count_files() -> int:
        return sum(1 for pattern in ("??/*", "pack/*.pack") for _ in objects.glob(pattern))

    objects = mirror / "objects"
    if (before := count_files()) <= 1:
        return False
    _git(mirror, "repack", "--quiet", "-d", "--geometric=2")
    with _fetching[mirror]:
        _git(mirror, "pack-refs", "--all")
    return count_files() < before


def drop(mirror: Path, unused_since: float, scratch: Path) -> bool:
    """False if it has been used since. It leaves in one step, so no one finds half a mirror."""
    with tempfile.TemporaryDirectory(dir=scratch) as trash, _fetching[mirror]:
        if last_used(mirror) >= unused_since:
            return False
        shutil.move(mirror, trash)
    return True


class Repository:
    def __init__(self, source: Source, folder: Path, state_dir: Path) -> None:
        is_address = re.match(r"[^/]+:", source.git)
        self._url = source.git if is_address else str(folder / Path(source.git).expanduser())
        self._branch = source.branch or "HEAD"
        self.mirror = state_dir / "sources" / hashlib.sha256(self._url.encode()).hexdigest()[:16]

    def fetch(self) -> None:
        with _fetching[self.mirror]:
            if not (self.mirror / "HEAD").exists():
                self.mirror.parent.mkdir(mode=0o700, exist_ok=True)
                self.mirror.mkdir(exist_ok=True)
                self._git("init", "--quiet", "--bare")
            self._git("fetch", "--quiet", "--prune", "--", self._url, *_REFS)
            try:
                self._git("fetch", "--quiet", "--", self._url, f"+HEAD:{_THEIR_HEAD}")
            except Refused:  # a bare repository's HEAD may name a branch that it lacks
                if self._branch == "HEAD":
                    raise

    def resolve(self, build: str | None = None) -> str:
        """The full commit id of a revision, or of the branch's head, as of the last fetch."""
        name = build or self._branch
        if commit := self._commit(re.sub(r"^HEAD(?=$|[~^])", _THEIR_HEAD, name)):
            return commit
        if re.fullmatch(r"\w[\w./-]*", name):  # a pull request's ref, or a commit on no branch
            with _fetching[self.mirror]:
                if self._succeeds("fetch", "--quiet", "--", self._url, name):
                    return self._git("rev-parse", "FETCH_HEAD^{commit}")
        raise Refused(f"source: {_without_passwords(self._url)} has no commit {name!r}")

    def _commit(self, revision: str) -> str | None:
        try:
            if not self.mirror.exists():  # retention dropped it, or the state is from a backup
                self.fetch()
            return self._git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except Refused:
            return None

    def has(self, commit: str) -> bool:
        return self._commit(commit) is not None

    def commits(self, head: str, since: str | None = None, limit: int | None = None) -> list[str]:
        """The first-parent commits up to `head` that `since` lacks, oldest first."""
        bounds = [f"--max-count={limit}"] * bool(limit) + [head] + [f"^{since}"] * bool(since)
        return self._git("rev-list", "--first-parent", *bounds).split()[::-1]

    def content_id(self, commit: str) -> str:
        """Equal for commits that hold the same files."""
        return self._git("rev-parse", f"{commit}^{{tree}}")

    def merge_base(self, one: str, other: str) -> str:
        return self._git("merge-base", one, other)

    def check_out(self, commit: str, target: Path) -> None:
        self.resolve(commit)  # which fetches it, if the mirror is new
        (self.mirror / _USE_NOTE).touch()
        shutil.rmtree(target, ignore_errors=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        self._git("clone", "--quiet", "--shared", "--no-checkout", "--", ".", str(target))
        self._git("-C", str(target), "checkout", "--quiet", "--detach", commit)

    def _succeeds(self, *arguments: str) -> bool:
        try:
            self._git(*arguments)
        except Refused:
            return False
        return True

    def _git(self, *arguments: str) -> str:
        return _git(self.mirror, *arguments)
