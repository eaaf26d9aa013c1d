"""Which daemon on this host a config leads to, even while that config is broken."""

import os
from dataclasses import dataclass
from pathlib import Path

from sweepd import api
from sweepd.client import _autostart
from sweepd.client._socket import ask_daemon
from sweepd.model.base.errors import Refused, Unreachable
from sweepd.model.config import places
from sweepd.version import VERSION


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
    """Starts nothing. A broken config is refused only if its daemon cannot be found."""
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
    """Also replaces a daemon that a command started, if its config or version is out of date."""
    config, found = _load_and_find(named)
    if config is None or config.state_dir != found.state_dir:
        return found
    if found.daemon and not _autostart.is_outdated(found.daemon, config, VERSION):
        return found
    try:
        _autostart.start(config, found.daemon)
    except Refused as error:
        if not (found.daemon and describe(found.state_dir)):
            raise
        return Found(found.state_dir, found.daemon, str(error))
    return Found(found.state_dir, describe(found.state_dir))


def restart(named: Path | None, state_dir: Path) -> None:
    """For a client whose daemon may have left. Its runs' ids mean nothing in another folder."""
    if describe(state_dir) is None:
        config = places.find_config(named)
        if config.state_dir != state_dir:
            raise Unreachable(f"no daemon serves {state_dir}, and the config now names another")
        _autostart.start(config, None)


def describe(state_dir: Path) -> api.Daemon | None:
    daemon: api.Daemon | None = ask_daemon(state_dir, "GET", "/daemon")
    return daemon


def _file_error(daemon: api.Daemon) -> str:
    return daemon.get("config_file_error", "")  # an older daemon does not say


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
    """A guess counts only if the daemon there says that this file is its config."""
    try:
        daemon = describe(state_dir)
    except Unreachable:
        return None
    return daemon if daemon and _serves(daemon, path) else None
