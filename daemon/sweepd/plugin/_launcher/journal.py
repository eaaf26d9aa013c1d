"""How far a job's stream has been read, in a file that costs little to keep current.

Each line is a JSON object: the reader's place, and the progress of the tasks that changed. A
reader's first save replaces the file, so no line ever follows a torn one.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from sweepd.model.base.values import Json
from sweepd.plugin._launcher.spool import Progress, TaskSpool

VERSION = 1
_SPARE_LINES = 200
"""With more than a line for each task and this many others, the file is written afresh."""


class Journal:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "state"
        self._lines = 0

    def save(self, place: Json, spools: Mapping[int, TaskSpool], changed: Iterable[int]) -> None:
        afresh = not 0 < self._lines < len(spools) + _SPARE_LINES
        tasks = {at: vars(spools[at].progress) for at in (spools if afresh else changed)}
        line = json.dumps({"version": VERSION, "place": place, "tasks": tasks}) + "\n"
        # If this write fails, the next one must make up for it.
        lines, self._lines = 0 if afresh else self._lines, 0
        if afresh:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            draft = self._file.with_suffix(".new")
            draft.write_text(line)
            draft.replace(self._file)
        else:
            with self._file.open("a") as file:
                file.write(line)
        self._lines = lines + 1

    def load(self) -> tuple[Json, dict[int, Progress]]:
        """As of the last whole line. The place is empty if there is none."""
        place: Json = {}
        tasks: Json = {}
        try:
            for entry in map(json.loads, self._file.read_bytes().splitlines()):
                if entry["version"] != VERSION:
                    break
                place = entry["place"]
                tasks |= entry["tasks"]
        except (FileNotFoundError, ValueError):
            pass
        return place, {int(at): Progress(**fields) for at, fields in tasks.items()}
