"""Programs that the executor runs on the daemon's host."""

import subprocess
from collections.abc import Sequence

from sweepd.plugin import TryLater


def run(key: str, command: Sequence[str], seconds: float) -> subprocess.CompletedProcess[str]:
    """`key` is where the config names the program. Its exit status is the caller's to judge."""
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=seconds,
        )
    except OSError as error:
        raise TryLater(f"cannot run {key} {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise TryLater(f"{key} {command[0]} did not finish in {seconds:g}s") from None


def complaint(done: subprocess.CompletedProcess[str]) -> str:
    return " ".join(done.stderr.split())[-300:]
