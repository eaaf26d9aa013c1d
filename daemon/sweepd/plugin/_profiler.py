"""Profilers wrap an item's command, and read the files that this leaves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sweepd.model.metrics.profile import Frame, Profile

__all__ = ["Frame", "Profile", "Profiler"]

FOLDER = "sweepd-profile"
"""In `$SWEEPD_OUT`."""
ERROR_FILE = "error"

_PROLOGUE = f"""\
export SWEEPD_PROFILE="$SWEEPD_OUT/{FOLDER}"
rm -rf "$SWEEPD_PROFILE" && mkdir "$SWEEPD_PROFILE" || exit
fail() {{ printf '%s\\n' "$1" | tee "$SWEEPD_PROFILE/{ERROR_FILE}" >&2; exit 1; }}
need() {{ command -v "$1" >/dev/null || fail "$1 is not on the item's PATH; $2"; }}
"""


@dataclass(frozen=True, kw_only=True)
class Profiler:
    name: str
    """What `--profiler` says."""
    script: str
    """POSIX `sh` that runs `"$@"` and its children under the tool, where the item runs.

    It leaves files in the folder `$SWEEPD_PROFILE`, and exits as the command did. It may call
    `need PROGRAM HOW_TO_INSTALL`, and `fail MESSAGE` to tell the user why it cannot work.
    """
    read: Callable[[Mapping[str, Path]], Profile]
    """Takes those files by name. Raises `ParseError` if they hold no trustworthy profile."""
    unit: str = "seconds"
    """Of costs: seconds on a CPU, or the name of what is counted."""
    slowdown: float = 3.0
    """The sweep's timeouts are multiplied by this."""
    suits: Callable[[str], bool] = lambda command: False
    """Whether to prefer it to `perf` for this command or script."""

    def wrap(self, argv: Sequence[str]) -> list[str]:
        """Return arguments that profile `argv`. They need `$SWEEPD_OUT` and `$TMPDIR`."""
        return ["sh", "-c", _PROLOGUE + self.script, self.name, *argv]
