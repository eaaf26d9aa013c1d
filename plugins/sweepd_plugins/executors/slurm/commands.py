"""Slurm's commands, and what their errors mean."""

import os
import re
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from sweepd.plugin import Refused, TryLater

TIMEOUT_SECONDS = 60
# Jobs inherit what sbatch has, and variables such as SBATCH_* and SQUEUE_* change the commands.
_KEPT = "HOME LANG LD_LIBRARY_PATH LOGNAME PATH SLURM_CONF SLURM_CONF_SERVER TZ USER"
_NO_ROOM = re.compile(r"MaxSubmit|GrpSubmit")
_TOO_LARGE = "Invalid job array specification"
_PASSING = re.compile(
    r"timed out|unable to contact|temporar|zero bytes|connect|standby|authentication|munge"
    r"|credential|inactive or drain|I/O error|submissions disabled|try again|message (send|rec)"
    r"|nodes are busy|configuration source|unexpected message|communication",
    re.I,
)
_IDS_IN_A_COMMAND = 1000


class NoRoom(TryLater):
    """Nothing was submitted, and fewer jobs might be taken."""


class ArrayTooLarge(NoRoom):
    """For the cluster's MaxArraySize, so no such array will ever be taken."""


class Entry(NamedTuple):
    """One line of the queue."""

    id: str
    """`ARRAY_INDEX`, or a plain job's number."""
    state: str
    name: str
    reason: str

    @property
    def array_index(self) -> int:
        return int(self.id.partition("_")[2] or 0)


class Slurm:
    def __init__(self, slurm_conf: str | None) -> None:
        self._conf = {"SLURM_CONF": slurm_conf} if slurm_conf else {}

    def submit(self, flags: Sequence[str], script: str) -> None:
        """After any `TryLater` but `NoRoom`, the jobs may exist all the same."""
        try:
            self._run(["sbatch", *flags], script)
        except _Failed as error:
            if _TOO_LARGE in error.text:
                raise ArrayTooLarge(str(error)) from None
            if _NO_ROOM.search(error.text):
                raise NoRoom(f"Slurm takes no more jobs for now: {error}") from None
            if error.was_killed or _PASSING.search(error.text):
                raise
            raise Refused(f"{error}; check [resources], [slurm] and the config") from None

    def queue(self) -> list[Entry]:
        """All of this user's jobs that the controller remembers, in whichever partition."""
        flags = ["--me", "--all", "--states=all", "--array", "--noheader"]
        listing = self._run(["squeue", *flags, "--format=%i|%T|%j|%r"])
        # A site's wrapper may print a banner.
        rows = re.findall(r"^(\d+(?:_\d+)?)\|(\w+)[^|\n]*\|([^|\n]*)\|(.*)$", listing, re.M)
        return [Entry(*row) for row in rows]

    def cancel(self, ids: Sequence[str], *flags: str) -> None:
        for at in range(0, len(ids), _IDS_IN_A_COMMAND):
            try:
                self._run(["scancel", "--quiet", *flags, *ids[at:][:_IDS_IN_A_COMMAND]])
            except _Failed as error:
                if not re.search("Invalid job id|already complet", error.text):
                    raise

    def _run(self, command: Sequence[str], text: str = "") -> str:
        env = {name: os.environ[name] for name in _KEPT.split() if name in os.environ} | self._conf
        try:
            done = subprocess.run(
                command,
                input=text,
                env=env,
                cwd="/",
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=TIMEOUT_SECONDS,
            )
        except FileNotFoundError:
            raise _Failed(f"{command[0]} is not on the daemon's PATH", was_killed=False) from None
        except subprocess.TimeoutExpired as error:
            said = f"{command[0]} did not answer in {TIMEOUT_SECONDS} s\n"
            raise _Failed(said + (error.stderr or b"").decode(errors="replace"), True) from None
        if done.returncode:
            said = done.stderr.strip() or f"{command[0]} exited with {done.returncode}"
            raise _Failed(said, was_killed=done.returncode < 0)
        return done.stdout


class _Failed(TryLater):
    def __init__(self, text: str, was_killed: bool) -> None:
        lines = text.replace(": error:", ":").splitlines()
        super().__init__("; ".join(lines[-3:])[-600:])
        self.text, self.was_killed = "\n".join(lines[-3:]), was_killed
