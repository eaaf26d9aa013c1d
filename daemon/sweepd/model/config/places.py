"""Where the config and the state folder are. Light enough for every command to import."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sweepd.model.base.errors import Refused
from sweepd.model.base.files import MAX_TOML_BYTES, parse_toml, read_file, read_text
from sweepd.model.base.values import Json

SOCKET_NAME = "sweepd.sock"
_read_before: set[Path] = set()


@dataclass(frozen=True)
class ConfigFile:
    """The config as written, before it is validated."""

    path: Path | None
    text: str
    data: Json

    @property
    def digest(self) -> str:
        return hashlib.sha256(os.fsencode(f"{self.path}\0{self.text}")).hexdigest()

    def resolve(self, path: str) -> Path:
        """Returns a path that the config names. A relative one starts at the config's folder."""
        return (self.path.parent if self.path else Path.cwd()) / Path(path).expanduser()

    @property
    def state_dir(self) -> Path:
        return state_dir_override() or self.written_state_dir or _default_state_dir()

    @property
    def written_state_dir(self) -> Path | None:
        if "state_dir" not in self.data:
            return None
        if not isinstance(self.data["state_dir"], str):
            raise Refused(f"{self.path}: state_dir: must be text; put it in quotes")
        return self.resolve(self.data["state_dir"])


def find_config(named: Path | None) -> ConfigFile:
    path = config_path(named)
    if path is None:
        return ConfigFile(None, "", {})
    text = _text_of(path)
    return ConfigFile(path.absolute(), text, parse_toml(text, str(path)))


def _text_of(path: Path) -> str:
    """Reads the config. A pipe is read only once, as at a reload it would block or seem empty."""
    if path.absolute() in _read_before:
        return read_text(path, MAX_TOML_BYTES, read_file)
    _read_before.add(path.absolute())
    return read_text(path)


def config_path(named: Path | None) -> Path | None:
    if chosen := named or os.environ.get("SWEEPD_CONFIG"):
        return Path(chosen)
    import platformdirs

    folders = (platformdirs.user_config_path("sweepd"), Path("/etc/sweepd"))
    return next((path for f in folders if os.path.exists(path := f / "config.toml")), None)


def state_dir_override() -> Path | None:
    override = os.environ.get("SWEEPD_STATE_DIR")
    return Path(override).absolute() if override else None


def _default_state_dir() -> Path:
    import platformdirs

    return platformdirs.user_state_path("sweepd")


def remember_state_dir(config: ConfigFile) -> None:
    """Leave a link by which commands find this daemon if the file that names its folder breaks."""
    # A service may have no home to write in. Its users still have the file's own line.
    with contextlib.suppress(OSError, Refused):
        if config.path and config.written_state_dir == config.state_dir:
            link = _link(config.path)
            link.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(config.state_dir)


def remembered_state_dir(path: Path) -> Path | None:
    with contextlib.suppress(OSError):
        return _link(path).readlink()
    return None


def _link(path: Path) -> Path:
    import platformdirs

    name = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]
    return platformdirs.user_cache_path("sweepd") / "state-dirs" / name


def state_dir_despite_errors(path: Path) -> Path | None:
    """Returns the state folder of a broken config, if no repair of it could name another."""
    if override := state_dir_override():
        return override
    with contextlib.suppress(Refused):
        if not remembered_state_dir(path) and not re.search("(?i)state|_dir", _text_of(path)):
            return _default_state_dir()
    return None


def likely_state_dirs(path: Path) -> Iterator[Path]:
    """Yields the folders in which the daemon of a broken config may be."""
    if state_dir_override():
        return
    with contextlib.suppress(Refused):
        if line := re.search(r"(?m)^[ \t]*state_dir\b.*", _text_of(path)):
            yield ConfigFile(path, "", parse_toml(line[0], str(path))).state_dir
    if remembered := remembered_state_dir(path):
        yield remembered
    yield _default_state_dir()


def make_state_dir(state_dir: Path) -> None:
    """Makes the state folder, closed to other users. One that exists keeps its mode."""
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        fix = "set state_dir or $SWEEPD_STATE_DIR to a folder that you can write"
        raise Refused(f"cannot make {state_dir}: {error.strerror}; {fix}") from None
