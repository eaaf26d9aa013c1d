"""The daemon's view of a supervisor: what its journal says, and whether it still lives."""

import fcntl
import json
from pathlib import Path

from sweepd.plugin import Json, TryLater
from sweepd_plugins.executors.supervisor import JOURNAL_VERSION, processes

# /proc rounds a start time to a clock tick.
START_TOLERANCE_SECONDS = 0.05


def _entries(lines: bytes) -> list[list[object]]:
    try:
        return list(json.loads(b"[" + lines.replace(b"\n", b",") + b"]"))
    except ValueError:  # a line was torn by a power cut
        apart = lines.split(b"\n")
        return [entry for line in apart for entry in _entries(line)] if len(apart) > 1 else []


class Journal:
    """Reads on from where it stopped, so that a poll costs what changed."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "journal"
        self._batch_name = folder.name
        self._offset = 0
        self.boot_id = ""
        self.supervisor_pid = 0
        self.lingers = False
        """The last task ended with processes left running."""
        self.has_finished = False
        """The supervisor left because nothing was left to do or to look after."""
        self.started: dict[int, dict[int, float]] = {}
        """For each running task, its stages' process ids with the uptime just after they began."""
        self.ended: dict[int, Json | None] = {}
        """A result, or None for a task that was skipped."""

    def catch_up(self) -> bool:
        """True if the supervisor lives. That is tested first, so a dead one's last word is read."""
        try:
            with self._path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    alive = False
                except BlockingIOError:
                    alive = True
                file.seek(self._offset)
                whole_lines, newline, _ = file.read().rpartition(b"\n")
        except FileNotFoundError:
            return False
        for entry in _entries(whole_lines):
            self._take(entry)
        self._offset += len(whole_lines + newline)
        return alive

    def _take(self, entry: list[object]) -> None:
        match entry:
            case ["start", int(position)]:
                self.started[position] = {}
            case ["pid", int(position), int(pid), float(uptime)]:
                self.started.setdefault(position, {})[pid] = uptime
            case ["end", int(position), dict(result)]:
                self.started.pop(position, None)
                self.ended[position] = result
            case ["skip", int(position)]:
                self.ended[position] = None
            case ["linger"]:
                self.lingers = True
            case ["finish"]:
                self.has_finished = True
            case ["header", int(version), str(boot_id), int(pid)]:
                if version > JOURNAL_VERSION:
                    raise TryLater(f"{self._path} was written by a newer sweepd; upgrade")
                self.boot_id, self.supervisor_pid = boot_id, pid

    def kill_survivors(self) -> None:
        """End what a dead supervisor left running, and nothing that only reuses a process id."""
        if self.boot_id != processes.boot_id():
            return
        mark = f"{self._batch_name}/"
        leaders = {pid: at for stages in self.started.values() for pid, at in stages.items()}
        sessions = {
            process.session
            for process in processes.live_processes()
            if process.session in leaders
            and (
                process.started <= leaders[process.session] + START_TOLERANCE_SECONDS
                or process.has_mark(mark)
            )
        }
        if not processes.kill_family(mark, sessions):
            raise TryLater("a process of the last attempt will not die; is a disk hung?")
