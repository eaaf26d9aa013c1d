"""Finds the daemon on this host that a config leads to, and starts one if need be."""

from __future__ import annotations

import os
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sweepd.client._socket import ask_daemon
from sweepd.model.base.errors import Refused, TryLater, Unreachable
from sweepd.model.config import places
from sweepd.model.config.places import SOCKET_NAME, ConfigFile, make_state_dir
from sweepd.version import VERSION

if TYPE_CHECKING:  # defining these types would add a tenth to the time of a short command
    from sweepd import api

START_SECONDS = 90
LOG_NAME = "daemon.log"
MAX_LOG_BYTES = 10 * 2**20


@dataclass(frozen=True)
class Found:
    state_dir: Path
    daemon: api.Daemon | None
    config_error: str = ""
    """If there is one, the daemon goes on with the config that it loaded earlier."""

    @property
    def warning(self) -> str:
        return (
            f"{self.config_error}\n"
            f"the daemon at {self.state_dir} goes on with the config that it loaded earlier"
        )


def find(named: Path | None) -> Found:
    """Find the daemon, and start none. A broken config is refused only if none is found."""
    return _load_and_find(named)[1]


def _load_and_find(named: Path | None) -> tuple[places.ConfigFile | None, Found]:
    path = places.config_path(named)
    try:
        config = places.find_config(path)
        state_dir = config.state_dir
    except Refused as error:
        if path and (found := _behind_broken_config(path.absolute(), str(error))):
            return None, found
        raise
    return config, _named_by(config, state_dir)


def _named_by(config: places.ConfigFile, state_dir: Path) -> Found:
    daemon = describe(state_dir)
    if daemon and _serves(daemon, config.path):
        return Found(state_dir, daemon, _file_error(daemon))
    # With the key `state_dir` misspelt, the file can be read but leads to the wrong folder.
    if config.path and not places.state_dir_override():
        earlier = places.remembered_state_dir(config.path)
        if earlier and (own := _guess(earlier, config.path)) and _file_error(own):
            return Found(earlier, own, _file_error(own))
    return Found(state_dir, daemon)


def find_or_start(named: Path | None) -> Found:
    """Find or start the daemon. One that a command started is replaced if it is out of date."""
    config, found = _load_and_find(named)
    if config is None or config.state_dir != found.state_dir:
        return found
    if found.daemon and not is_outdated(found.daemon, config, VERSION):
        return found
    try:
        start(config, found.daemon)
    except Refused as error:
        if not (found.daemon and describe(found.state_dir)):
            raise
        return Found(found.state_dir, found.daemon, str(error))
    return Found(found.state_dir, describe(found.state_dir))


def restart(named: Path | None, state_dir: Path) -> None:
    """Start the daemon again if it has left. Its runs' ids would mean nothing in another folder."""
    if describe(state_dir) is None:
        config = places.find_config(named)
        if config.state_dir != state_dir:
            raise Unreachable(f"no daemon serves {state_dir}, and the config now names another")
        start(config, None)


def describe(state_dir: Path) -> api.Daemon | None:
    daemon: api.Daemon | None = ask_daemon(state_dir, "GET", "/daemon")
    return daemon


def _file_error(daemon: api.Daemon) -> str:
    return "" if is_older(daemon) else daemon["config_file_error"]


def _serves(daemon: api.Daemon, path: Path | None) -> bool:
    own = daemon["config"]
    return bool(own and path and os.path.realpath(own) == os.path.realpath(path))


def _behind_broken_config(path: Path, error: str) -> Found | None:
    if certain := places.state_dir_despite_errors(path):
        daemon = describe(certain)
        # A file that is not there, and never was this daemon's, is a mistyped --config.
        if daemon and (os.path.lexists(path) or _serves(daemon, path)):
            return Found(certain, daemon, error)
    for state_dir in places.likely_state_dirs(path):
        if daemon := _guess(state_dir, path):
            return Found(state_dir, daemon, error)
    return None


def _guess(state_dir: Path, path: Path) -> api.Daemon | None:
    """The daemon in a guessed state folder, if it says that this file is its config."""
    try:
        daemon = describe(state_dir)
    except Unreachable:
        return None
    return daemon if daemon and _serves(daemon, path) else None


def is_older(daemon: api.Daemon) -> bool:
    """Whether the daemon is of an earlier release, whose replies may lack what a client reads."""

    def release(version: str) -> list[int]:
        return [int(part) for part in re.findall(r"[0-9]+", version)[:2]]

    return release(daemon["version"]) < release(VERSION)


def is_outdated(daemon: api.Daemon, config: ConfigFile, version: str) -> bool:
    follows = daemon["autostarted"] and config.data.get("autostart") is not False
    return bool(
        follows and (daemon["version"], daemon["config_digest"]) != (version, config.digest)
    )


def start(config: ConfigFile, old: api.Daemon | None) -> None:
    """Start a daemon. It checks the config before it asks the old one to leave."""
    import subprocess

    if config.data.get("autostart") is False:
        raise Unreachable(
            f"no daemon is running at {config.state_dir / SOCKET_NAME}, and `autostart` is off; "
            "start the service, or run `sweepd serve`"
        )
    make_state_dir(config.state_dir)
    path = config.state_dir / LOG_NAME
    try:
        if path.exists() and path.stat().st_size > MAX_LOG_BYTES:
            path.replace(path.with_suffix(".log.old"))
        log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError as error:
        raise Refused(f"cannot write {path}: {error.strerror}; set $SWEEPD_STATE_DIR") from None
    log_start = os.fstat(log).st_size
    named = ["--config", str(config.path)] if config.path else []
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "sweepd", "serve", "--autostarted", *named],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        cwd="/",
        env=os.environ | {"SWEEPD_STATE_DIR": str(config.state_dir)},
        start_new_session=True,
    )
    os.close(log)
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        status = process.poll()
        daemon = ask_daemon(config.state_dir, "GET", "/daemon")
        if daemon and (old is None or daemon["pid"] != old["pid"]):
            return
        if status is not None:
            if not status:
                raise ConnectionError("it left as soon as it had started")
            said = path.read_bytes()[log_start:].decode(errors="replace").strip()
            complaint = said.rpartition("error: ")[2] or f"the daemon did not start; see {path}"
            raise Refused(complaint) if status == 2 else TryLater(complaint)
        time.sleep(0.01)
    raise TryLater(f"the daemon did not start in {START_SECONDS} s; see {path}")
