"""Runs git so that it asks nothing and cannot hang, here and against a remote repository."""

import base64
import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from sweepd.engine.services.source.owners import safe_directories
from sweepd.model.base.errors import Refused, TryLater
from sweepd.model.base.masking import HIDDEN, hide_logins, login_of

GIT_SILENCE_SECONDS = 900
MAX_GIT_ERROR_LINES = 20
_GRACE_SECONDS = 2
# Set when a git hook starts the daemon. They would lead git into that hook's repository.
_OF_A_HOOK = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX|NAMESPACE|SHALLOW_FILE|QUARANTINE_PATH"
    r"|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|\w+_PATHSPECS)"
)
_UNATTENDED = {
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_LFS_FORCE_PROGRESS": "1",
}
# Checkouts borrow a mirror's objects, so none may ever be collected.
_ALWAYS = {"gc.auto": "0", "maintenance.auto": "false", "core.fsmonitor": "false"}
# Unlike a fixed header, a helper is asked for each host, so redirects are safe to follow, and Git
# LFS does not send its answer beside a download's own `Authorization`.
_CREDENTIAL_HELPER = (
    r"!f() { printf 'username=%s\npassword=%s\n' "
    '"$SWEEPD_GIT_USER" "$SWEEPD_GIT_PASSWORD"; }; f'
)
_PROGRESS = re.compile(r".*: +\d+% \(\d+/\d+\).*|remote: (Enumerating objects:|Total) \d+.*")


@dataclass(frozen=True)
class Git:
    """The git command, as it is run in one folder with some config and environment."""

    folder: Path
    config: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)

    def at(self, folder: Path) -> "Git":
        return replace(self, folder=folder)

    def with_config(self, config: Mapping[str, str]) -> "Git":
        return replace(self, config={**self.config, **config})

    def with_env(self, **env: str) -> "Git":
        return replace(self, env={**self.env, **env})

    def __call__(self, *arguments: str, stdin: str = "", patience: float | None = None) -> str:
        """Runs git and returns its output. It may be silent for only `patience` seconds."""
        patience = patience or GIT_SILENCE_SECONDS
        # Not a pipe for errors, which an ssh that stays to share its connection would hold open.
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
            given.write(os.fsencode(stdin))
            given.seek(0)
            with self._start(arguments, given, errors) as process:
                output = _output_of(process, errors, patience)
            if output is None:
                fault = f"was stopped after {patience:g} s of silence"
                raise TryLater(f"source: git {arguments[0]} {fault}{_complaint(errors)}")
            if process.returncode:
                raise Refused(f"source: git {arguments[0]} failed{_complaint(errors)}")
        return os.fsdecode(output).removesuffix("\n")

    def ask(self, *arguments: str) -> str | None:
        """Runs a command whose failure is an answer, and returns None if it fails."""
        try:
            return self(*arguments)
        except Refused:
            return None

    def entries(self, command: str, *arguments: str) -> list[str]:
        """Runs a command that lists paths, which may hold any character, and returns them."""
        return self(command, "-z", *arguments).split("\0")[:-1]

    def _start(
        self, arguments: tuple[str, ...], given: IO[bytes], errors: IO[bytes]
    ) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(
                ["git", *arguments],
                cwd=self.folder,
                env=self._environment(),
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,  # so ssh has no terminal to ask on, and ends with git
            )
        except OSError as error:
            if error.filename == "git":
                raise Refused("source: cannot run git on the daemon's host; install it") from None
            if isinstance(error, FileNotFoundError | PermissionError | NotADirectoryError):
                raise Refused(f"source: cannot enter {self.folder}: {error.strerror}") from None
            raise

    def _environment(self) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if not _OF_A_HOOK.fullmatch(name)}
        # In a repository that is half made, git must not find another further up.
        env |= {**_UNATTENDED, "GIT_CEILING_DIRECTORIES": str(self.folder.parent), **self.env}
        config = [*{**_ALWAYS, **self.config}.items()]
        config += [("safe.directory", str(each)) for each in safe_directories(self.folder)]
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate(config, first):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return env | {"GIT_CONFIG_COUNT": str(first + len(config))}


def _output_of(
    process: "subprocess.Popen[bytes]", errors: IO[bytes], patience: float
) -> bytes | None:
    """Returns git's output, or None if git fell silent and was ended with all that it started."""
    said, deadline = 0, time.monotonic() + patience
    while time.monotonic() < deadline:
        try:
            return process.communicate(timeout=patience / 20)[0]
        except subprocess.TimeoutExpired as waiting:
            size = len(waiting.output or b"") + os.fstat(errors.fileno()).st_size
            if size > said:
                said, deadline = size, time.monotonic() + patience
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)  # which lets git remove its lock files
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)
    return None


def _complaint(errors: IO[bytes]) -> str:
    errors.seek(0)
    lines = map(str.strip, errors.read().replace(b"\0", b"").decode(errors="replace").splitlines())
    said = [line for line in lines if line and not _PROGRESS.fullmatch(line)]
    return ": " + hide_logins("\n  ".join(said[-MAX_GIT_ERROR_LINES:])) if said else ""


# Like git's own credential helpers, it serves whoever in this process fetches from an address.
_lenders: list[Callable[[str], str | None]] = []


def lend_authorizations(lender: Callable[[str], str | None]) -> None:
    """Sets the function that gives the `Authorization` header for an address, if it has one."""
    _lenders[:] = [lender]


def is_address(url: str) -> bool:
    return bool(re.match(r"[^/]+:", url))


def locate(git: str, folder: Path) -> str:
    """Returns the address or the absolute path that `source.git` means in a sweep's folder."""
    return git if is_address(git) else str(folder / Path(git).expanduser())


@dataclass(frozen=True)
class Remote:
    """A repository to fetch from, on this host or elsewhere."""

    url: str
    """An address with its login hidden, or an absolute path."""
    login: str | None = None
    is_trusted: bool = True
    """False if a repository elsewhere named it, so that it may not lead to this host's files."""

    @classmethod
    def at(cls, url: str) -> "Remote":
        return cls(hide_logins(url), login_of(url))

    def reach(self, git: Git) -> Git:
        """Returns that git, set up to log in to this remote."""
        if self.login:
            site = self._site
            git = git.with_config({f"url.{site.replace(HIDDEN, self.login, 1)}.insteadOf": site})
        elif self.is_trusted and _lenders and (header := _lenders[0](self.url)):
            git = self.authorize(git, header)
        return git if self.is_trusted else git.with_env(GIT_PROTOCOL_FROM_USER="0")

    def authorize(self, git: Git, header: str) -> Git:
        """Returns that git, set up to give an `Authorization` header to this server alone."""
        scheme, _, encoded = header.partition(" ")
        if scheme.lower() != "basic":
            # A helper can give only a password. After a redirect, git would send this header on.
            keys = {"extraHeader": f"Authorization: {header}", "followRedirects": "false"}
            return git.with_config({f"http.{self.url}.{key}": each for key, each in keys.items()})
        user, _, password = base64.b64decode(encoded).decode().partition(":")
        # The empty value turns the host's own helpers off, since they would store the token.
        helpers = {"credential.helper": "", f"credential.{self._site}.helper": _CREDENTIAL_HELPER}
        return git.with_config(helpers).with_env(SWEEPD_GIT_USER=user, SWEEPD_GIT_PASSWORD=password)

    @property
    def _site(self) -> str:
        return "/".join(self.url.split("/")[:3])

    @property
    def fetch_options(self) -> list[str]:
        """The options that let git read a member's repository. Its far end inherits no config."""
        if not (self.local and (safe := safe_directories(self.local.folder))):
            return []
        config = [word for each in safe for word in ("-c", f"safe.directory={each}")]
        return ["--upload-pack=" + shlex.join(["git", *config, "upload-pack"])]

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
        """The repository that this path lies in, if the path is not one itself."""
        if not (git := self.local) or git.ask("rev-parse", "--git-dir") or self.worktree:
            return None
        return next((top for top in git.folder.parents if os.path.exists(top / ".git")), None)

    @cached_property
    def upstream(self) -> "Remote | None":
        """The origin of a clone on this host, which has the files that the clone never needed."""
        url = self.local.ask("config", "remote.origin.url") if self.local else None
        if not url:
            return None
        return Remote.at(url if is_address(url) else os.path.join(self.path or "", url))

    @property
    def is_partial(self) -> bool:
        """Whether this is a clone on this host that was made with `--filter`, and lacks files."""
        git = self.local
        return bool(git and git.ask("config", "--get-regexp", r"^remote\..*\.promisor$", "true"))

    def submodule(self, url: str) -> "Remote":
        """Returns the remote of a submodule, from the address that `.gitmodules` gives it."""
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
