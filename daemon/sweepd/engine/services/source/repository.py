"""What the engine asks of a `[source]`: which commit a name means, and what lies between two."""

import contextlib
import os
import re
from collections.abc import Container, Iterable
from dataclasses import replace
from pathlib import Path

from sweepd.engine.services.folders import remove_tree
from sweepd.engine.services.source import checkout
from sweepd.engine.services.source.git import Remote, locate
from sweepd.engine.services.source.mirror import THEIR_HEAD, Mirror, folder_name
from sweepd.model.base.builds import WORKTREE, BuildLabel, is_full_id
from sweepd.model.base.errors import Refused
from sweepd.model.base.words import shortened
from sweepd.model.sweep.keys import Source

MAX_SUBJECT = 100
LOGIN_FILE = "login"
_DEEPEN = (
    "it is a shallow clone, so run `git fetch --unshallow` in it, "
    "or have CI fetch all history (fetch-depth: 0)"
)


def _split(revision: str) -> tuple[str, str]:
    """Splits a revision into its ref and the rest, so that `main~2` gives `main` and `~2`."""
    name = re.split(r"[~^]", revision, maxsplit=1)[0]
    return "HEAD" if name == "@" else name, revision[len(name) :]


class Repository:
    def __init__(self, source: Source, folder: Path, state_dir: Path) -> None:
        url = locate(source.git, folder)
        self._remote = Remote.at(url)
        self._state_dir = state_dir
        self.branch = source.branch or "HEAD"
        # A mirror that is named after its URL with the login gets a link under the name without.
        self._link = state_dir / "sources" / folder_name(self._remote.url)
        with_login = self._link.with_name(folder_name(url))
        if self._link.is_symlink():
            path = self._link.parent / self._link.readlink()
        else:
            path = with_login if with_login.exists() else self._link
        self.mirror = Mirror(path)
        self.notices: list[str] = []
        """What the user should know about the names that were resolved."""
        self._git = self.mirror.git
        if not self._remote.login:
            with contextlib.suppress(OSError):
                self._remote = replace(self._remote, login=(path / LOGIN_FILE).read_text())

    def fetch(self, *revisions: str | None) -> None:
        """Bring the branch up to date, and each branch or tag that these start from."""
        mirror, remote = self.mirror, self._remote
        with mirror.lock:
            self._link.parent.mkdir(mode=0o700, exist_ok=True)
            theirs = mirror.list_remote(remote)
            mirror.create(next(iter(theirs.values()), ""))
            self._keep_login()
            mirror.forget_all_but(theirs)
            names = {_split(each)[0] for each in (self.branch, *revisions) if each}
            refs = {ref for name in names for ref in self._refs_named(name, theirs)}
            wanted = [f"+{ref}:{ref}" for ref in sorted(refs)]
            if "HEAD" in names:
                wanted.append(f"+HEAD:{THEIR_HEAD}")
            if wanted:
                mirror.fetch(remote, wanted)

    def _keep_login(self) -> None:
        """Saves the login in the mirror, since stored sweeps lack it and a run may fetch again."""
        if self._remote.login:
            self.mirror.write(LOGIN_FILE, self._remote.login)
        if self.mirror.path != self._link and not self._link.is_symlink():
            with contextlib.suppress(FileExistsError):
                self._link.symlink_to(self.mirror.path.name)

    def _refs_named(self, name: str, refs: Container[str]) -> list[str]:
        """Lists the refs that a name may mean, likeliest first. CI may have only `origin/main`."""
        branches, tags = ["refs/heads/", "refs/remotes/", "refs/remotes/origin/"], ["refs/tags/"]
        places = ["", "refs/", *(branches + tags if name == self.branch else tags + branches)]
        return [] if name == "HEAD" else [at + name for at in places if at + name in refs]

    def resolve(self, build: str | None = None) -> str:
        """Returns the full id of a revision, or of the branch's head, as `fetch` last saw it."""
        revision = build or self.branch
        if commit := self.find(revision) or self._fetch_unlisted(revision):
            return commit
        fault = f"source: {self._remote.url} has no commit {revision!r}"
        raise Refused(f"{fault}; {_DEEPEN}" if self.is_shallow else fault)

    def find(self, revision: str) -> str | None:
        """Returns the full id of a revision among what has been fetched, or None."""
        if not self.mirror.exists:  # retention dropped it, or the state is from a backup
            self.fetch(revision)
        name, steps = _split(revision)
        if name == "HEAD":
            return self.mirror.commit(THEIR_HEAD + steps)
        refs = [] if is_full_id(name) else self._refs_named(name, self.mirror.refs())
        if not refs:
            is_id = re.fullmatch(r"(.*-g)?[0-9a-fA-F]{4,64}", name)
            return self.mirror.commit(revision) if is_id else None
        if refs[:2] == [f"refs/tags/{name}", f"refs/heads/{name}"]:
            self.notices.append(
                f"{name} is both a tag and a branch, and the tag is used; "
                f"write heads/{name} for the branch"
            )
        return self.mirror.commit(refs[0] + steps)

    def _fetch_unlisted(self, revision: str) -> str | None:
        """Fetches a pull request's ref, a commit of another branch or of none, or `stash@{1}`."""
        mirror, remote = self.mirror, self._remote
        name, steps = _split(revision)
        if local := remote.local:
            commit = local.ask(
                "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
            )
            if commit and is_full_id(commit):
                return commit if mirror.obtain(remote, commit) else None
        if not re.fullmatch(r"\w[\w./+-]*", name):
            return None
        if commit := mirror.fetch_one(remote, name):
            return mirror.commit(commit + steps)
        if re.search(r"[0-9a-fA-F]{4}$", name):
            mirror.fetch_all(remote)
        return self.find(revision)

    @property
    def is_shallow(self) -> bool:
        return bool(self.mirror.cut_commits())

    def _need_history(self, commits: Iterable[str]) -> None:
        if cut := self.mirror.cut_commits().intersection(commits):
            fault = f"{self._remote.url} lacks the history before {min(cut)[:12]}"
            raise Refused(f"source: {fault}; {_DEEPEN}")

    def commits(self, head: str, since: str | None = None, limit: int | None = None) -> list[str]:
        """Lists the first-parent commits up to `head` that `since` lacks, oldest first.

        In a shallow source, the list has only the commits that are there.
        """
        options = [f"--max-count={limit}"] if limit else []
        span = f"{since}..{head}" if since else head
        return self._git("rev-list", "--first-parent", *options, span, "--").split()[::-1]

    def every_commit(self, head: str, since: str | None) -> list[str]:
        """Lists the same commits as `commits`, but refuses if some may be missing."""
        commits = self.commits(head, since)
        self._need_history(commits[:1])
        return commits

    def labels(self, builds: Iterable[str]) -> list[BuildLabel]:
        """Labels the builds that are commits in the mirror. Dates are in UTC, to sort as text."""
        listed = self._git.with_env(TZ="UTC0")(
            *("rev-list", "--no-walk", "--ignore-missing", "--stdin", "--encoding=UTF-8"),
            *("--format=%x00%H%x00%D%x00%s%x00%cd%x00", "--date=format-local:%FT%TZ"),
            stdin="".join(f"{each}\n" for each in builds if is_full_id(each)),
        )
        text = os.fsencode(listed).decode(errors="replace")
        labels = []
        for commit, refs, subject, date in re.findall(r"\0(.*?)\0(.*?)\0(.*?)\0(.*?)\0", text):
            tag = next(iter(re.findall(r"tag: (\S+?)(?:, |$)", refs)), "")
            labels.append(BuildLabel(commit, tag, shortened(subject, MAX_SUBJECT), date))
        return labels

    def changed_files(self, one: str, other: str) -> list[str]:
        """Lists the files that differ between two commits, a renamed one by both of its names."""
        return self._git.entries("diff-tree", "-r", "--name-only", "--no-renames", one, other)

    def content_id(self, commit: str) -> str:
        """Returns an id that is equal for commits that hold the same files."""
        return self._git("rev-parse", f"{self.resolve(commit)}^{{tree}}")

    def merge_base(self, one: str, other: str) -> str:
        base = self._git.ask("merge-base", one, other)
        if self.is_shallow:  # a later one may lie behind a cut
            excluded = [f"^{base}"] if base else []
            self._need_history(self._git("rev-list", one, other, *excluded).split())
        if base is None:
            raise Refused(f"source: {one[:12]} and {other[:12]} have no commit in common")
        return base

    def snapshot(self) -> str:
        """Commits the files on disk, with the untracked ones that git does not ignore."""
        if not (own := self._remote.worktree):
            raise Refused(
                f"source: {WORKTREE} needs a working tree on the daemon's host, which "
                f'{self._remote.url} is not; name a commit, or set source.git to a path like "."'
            )
        if self._state_dir.resolve().is_relative_to(own.folder):
            (self._state_dir / ".gitignore").write_text("*\n")
        return checkout.snapshot(self.mirror, own.folder)

    def edits_on_top_of(self, commit: str, but: Path) -> list[str]:
        """Lists the files with uncommitted edits, if a local source has that commit checked out."""
        own = self._remote.worktree
        if not own or own.ask("rev-parse", "HEAD") != commit:
            return []
        try:
            edited = checkout.edited_files(own)
        except Refused:  # what is committed can be run even so
            return []
        skipped = but.resolve()
        return [path for path in edited if own.folder / path != skipped]

    def check_out(self, commit: str, target: Path, *, is_trusted: bool = True) -> None:
        self.resolve(commit)  # which fetches it, if the mirror is new
        self.mirror.note_use()
        self._keep_login()
        remove_tree(target)
        reviewed = None if is_trusted else self.merge_base(commit, self.resolve())
        checkout.check_out(self.mirror, [self._remote], commit, target, reviewed)

    def move_head(self, commit: str, target: Path) -> None:
        """Make git see that commit in a checkout which already has its files."""
        self.resolve(commit)
        self.mirror.note_use()
        checkout.move_head(self.mirror, self._remote, commit, target)
