"""On a worker: from the files that a profiler left to the one that is kept."""

from collections.abc import Callable, Iterable
from pathlib import Path

from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.base.errors import ParseError
from sweepd.model.metrics.profile import pack
from sweepd.plugin._profiler import ERROR_FILE, FOLDER

MAX_PROFILE_BYTES = 256 * 2**20


class LeftFiles:
    """`outputs` are an attempt's files, by their names in `$SWEEPD_OUT`."""

    def __init__(self, outputs: Iterable[tuple[str, Path]]) -> None:
        self._files = {name.removeprefix(f"{FOLDER}/"): path for name, path in outputs}

    @staticmethod
    def wants(name: str) -> bool:
        return name.startswith(f"{FOLDER}/")

    def complaint(self) -> str:
        """Why the profiler could not work, if it said."""
        if ERROR_FILE not in self._files:
            return ""
        with self._files[ERROR_FILE].open(errors="replace") as file:
            return " ".join(file.read(4096).split())

    def packed(self, profiler: str, tidy: Callable[[str], str]) -> bytes:
        if sum(path.stat().st_size for path in self._files.values()) > MAX_PROFILE_BYTES:
            raise ParseError(f"{profiler} left over 256 MiB; give the command less work")
        try:
            return pack(installed_plugins().profilers.get(profiler).read(self._files), tidy)
        except ParseError as error:
            raise ParseError(f"{profiler}: {error}") from None
        except (Exception, SystemExit) as error:
            fault = f"{type(error).__name__}: {error}"
            raise ParseError(f"{profiler}: its files cannot be read: {fault:.300}") from error
