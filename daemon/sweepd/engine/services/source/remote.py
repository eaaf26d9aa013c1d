"""A repository that is fetched from."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from sweepd.engine.services.source.git import Git
from sweepd.model.base.logins import HIDDEN, hide_logins, login_of

# Like git's own credential helpers, it serves whoever in this process fetches from an address.
_lenders: list[Callable[[str], str | None]] = []


def lend_authorizations(lender: Callable[[str], str | None]) -> None:
    """It gives the `Authorization` header for an address, if it has one. It replaces the last."""
    _lenders[:] = [lender]


def is_address(url: str) -> bool:
    return bool(re.match(r"[^/]+:", url))


@dataclass(frozen=True)
class Remote:
    url: str
    """An address with its login hidden, or an absolute path."""
    login: str | None = None
    is_trusted: bool = True
    """False if a repository elsewhere named it, so that it may not lead to this host's files."""

    @classmethod
    def at(cls, url: str) -> "Remote":
        return cls(hide_logins(url), login_of(url))

    def reach(self, git: Git) -> Git:
        if self.login:
            site = "/".join(self.url.split("/")[:3])
            git = git.with_config({f"url.{site.replace(HIDDEN, self.login, 1)}.insteadOf": site})
        elif self.is_trusted and _lenders and (header := _lenders[0](self.url)):
            # After a redirect, git would send the header to the new host.
            keys = {"extraHeader": f"Authorization: {header}", "followRedirects": "false"}
            git = git.with_config({f"http.{self.url}.{key}": each for key, each in keys.items()})
        return git if self.is_trusted else git.with_env(GIT_PROTOCOL_FROM_USER="0")

    @property
    def path(self) -> Path | None:
        if self.url.startswith("file://"):
            return Path(unquote(self.url.removeprefix("file://")))
        return None if is_address(self.url) else Path(self.url)

    @property
    def local(self) -> Git | None:
        """Git in the repository itself, if that is on this host."""
        is_here = self.path and self.is_trusted and os.path.isdir(self.path)
        return Git(self.path.resolve()) if self.path and is_here else None

    @property
    def worktree(self) -> Git | None:
        git = self.local
        return git if git and os.path.exists(git.folder / ".git") else None

    @property
    def enclosing(self) -> Path | None:
        """The repository that this path lies in, if it is not one itself."""
        if not (git := self.local) or git.ask("rev-parse", "--git-dir") or self.worktree:
            return None
        return next((top for top in git.folder.parents if os.path.exists(top / ".git")), None)

    @cached_property
    def upstream(self) -> "Remote | None":
        """What a clone on this host was made from. It has the files that the clone never needed."""
        url = self.local.ask("config", "remote.origin.url") if self.local else None
        if not url:
            return None
        return Remote.at(url if is_address(url) else os.path.join(self.path or "", url))

    @property
    def is_partial(self) -> bool:
        """A clone on this host, made with `--filter`, that lacks files of its own commits."""
        git = self.local
        return bool(git and git.ask("config", "--get-regexp", r"^remote\..*\.promisor$", "true"))

    def submodule(self, url: str) -> "Remote":
        """As `.gitmodules` names it."""
        is_trusted = self.is_trusted and self.path is not None
        if not url.startswith(("./", "../")):
            return replace(Remote.at(url), is_trusted=is_trusted)
        base, joint = self.url.rstrip("/"), "/"
        while url.startswith(("./", "../")):
            step, _, url = url.partition("/")
            if step == "..":
                joint = "/" if "/" in base else ":"  # host:repository has no slash
                base = base.rpartition(joint)[0]
        joined = f"{base}{joint}{url}"
        is_same_site = joined.split("/")[:3] == self.url.split("/")[:3]
        return Remote(joined, self.login if is_same_site else None, self.is_trusted)
