"""Where the daemon's own secrets are kept, and what they are."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote_to_bytes

from sweepd.engine.services.settings import Settings
from sweepd.engine.services.source.repository import LOGIN_FILE
from sweepd.model.base.errors import Refused
from sweepd.model.base.files import MAX_TOML_BYTES, read_file, read_text
from sweepd.model.base.masking import hide_logins
from sweepd.plugin import HostSecret

# What git, ssh, the AWS SDK and the Kubernetes client log in with on the daemon's behalf.
_LOGINS_IN_HOME = (
    *(".ssh", ".netrc", ".git-credentials", ".config/git/credentials", ".config/gh"),
    *(".aws", ".kube"),
)
_LOGIN_PATH_VARIABLES = (
    *("CREDENTIALS_DIRECTORY", "SSH_AUTH_SOCK", "KUBECONFIG"),
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
)
_LOGIN_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def private_paths(settings: Settings) -> Iterator[Path]:
    """Yields every path that untrusted code must not read. Some may not exist."""
    yield settings.state_dir
    if settings.file.path:
        yield settings.file.path
    if stored_in := getattr(settings.storage.config, "path", None):
        yield settings.state_dir / Path(stored_in).expanduser()
    yield from _secret_files(settings, settings.file.data)
    yield from _sweeps_with_logins(settings)
    yield from (Path(os.path.expanduser("~"), name) for name in _LOGINS_IN_HOME)
    for name in _LOGIN_PATH_VARIABLES:
        yield from map(Path, filter(None, os.environ.get(name, "").split(os.pathsep)))


def configured_secrets(settings: Settings) -> Iterator[bytes]:
    """Yields the secrets' values as they are now, since a file may be replaced at any time."""
    for path in _secret_files(settings, settings.file.data):
        with contextlib.suppress(Refused):  # whatever needs that secret says so
            yield HostSecret(file=str(path)).read().strip()
    for path in settings.state_dir.glob(f"sources/*/{LOGIN_FILE}"):
        with contextlib.suppress(OSError):  # its mirror has just been dropped
            user, _, password = path.read_text().partition(":")
            yield unquote_to_bytes(password or user)
    for reporter in settings.config.reporters.values():
        if reporter["type"] == "webhook":  # a chat service's address is all that it asks for
            yield str(reporter["url"]).encode()
    yield from (os.fsencode(os.environ.get(name, "")) for name in _LOGIN_VARIABLES)


def _sweeps_with_logins(settings: Settings) -> Iterator[Path]:
    for path in settings.sweeps_dir.glob("*.toml") if settings.sweeps_dir else ():
        with contextlib.suppress(Refused):
            text = read_text(path, MAX_TOML_BYTES, read_file)
            if hide_logins(text) != text:
                yield path


def _secret_files(settings: Settings, table: object) -> Iterator[Path]:
    """Yields the files of tokens and secrets that a table names, whichever plugin it is for."""
    for each in table if isinstance(table, list) else ():
        yield from _secret_files(settings, each)
    for key, value in table.items() if isinstance(table, dict) else ():
        if not isinstance(value, str):
            yield from _secret_files(settings, value)
        elif value and key == "credential":
            yield HostSecret(credential=value).path
        elif value and (key == "file" or key.endswith("_file")):
            # A relative path starts at the config in `[http]`, and elsewhere where the daemon did.
            yield from {settings.file.resolve(value), HostSecret(file=value).path.absolute()}
