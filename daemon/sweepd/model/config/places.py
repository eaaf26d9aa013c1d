"""Where the config and the state folder are. Light enough for every command to import."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from sweepd.model.base.errors import Refused
from sweepd.model.base.files import parse_toml, read_text
from sweepd.model.base.values import Json

SOCKET_NAME = "sweepd.sock"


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
        """A relative path starts at the config's folder."""
        return (self.path.parent if self.path else Path.cwd()) / Path(path).expanduser()

    @property
    def state_dir(self) -> Path:
        if override := os.environ.get("SWEEPD_STATE_DIR"):
            return Path(override).absolute()
        if "state_dir" not in self.data:
            import platformdirs

            return platformdirs.user_state_path("sweepd")
        if not isinstance(self.data["state_dir"], str):
            raise Refused(f"{self.path}: state_dir: must be text; put it in quotes")
        return self.resolve(self.data["state_dir"])


def find_config(named: Path | None) -> ConfigFile:
    path = named or _default_config()
    if path is None:
        return ConfigFile(None, "", {})
    text = read_text(path)
    return ConfigFile(path.absolute(), text, parse_toml(text, str(path)))


def _default_config() -> Path | None:
    if named := os.environ.get("SWEEPD_CONFIG"):
        return Path(named)
    import platformdirs

    folders = (platformdirs.user_config_path("sweepd"), Path("/etc/sweepd"))
    return next((path for f in folders if os.path.exists(path := f / "config.toml")), None)


def make_state_dir(state_dir: Path) -> None:
    """Closed to other users. One that exists keeps the mode that its owner gave it."""
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        mend = "set state_dir or $SWEEPD_STATE_DIR to a folder that you can write"
        raise Refused(f"cannot make {state_dir}: {error.strerror}; {mend}") from None
