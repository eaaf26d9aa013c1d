"""One task's share of a stream, kept in files on the daemon's host."""

import hashlib
import shutil
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

_CUTS = {
    "limit": "log cut: it reached the size limit",
    "held": "log incomplete: a process that could not be ended still held it open",
    "unsent": "log incomplete: the rest could not be masked and sent; is the job's disk full?",
}


@dataclass
class Progress:
    """What has arrived for a task. Parts are `log`, `json` (output.json) and `tar`."""

    frames: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    damaged: list[str] = field(default_factory=list)
    measured: list[int] | None = None
    cut: bool = False
    facts: dict[str, str] | None = None
    """From the `end` frame."""


class TaskSpool:
    def __init__(self, folder: Path, position: int, progress: Progress, log_limit: int) -> None:
        self._stem, self.progress, self._log_limit = folder / str(position), progress, log_limit

    def path(self, part: str) -> Path:
        return self._stem.with_suffix(f".{part}")

    def is_intact(self) -> bool:
        """False if the host went down after the state was saved and before the files were."""
        return all(
            self.path(part).exists() and self.path(part).stat().st_size >= size
            for part, size in self.progress.sizes.items()
        )

    def add(self, label: str, number: int, content: bytes) -> None:
        progress, part = self.progress, "log" if label == "measured" else label
        if number <= progress.frames.get(part, 0) or progress.facts is not None:
            return
        self._expect(part, number - 1)
        progress.frames[part] = number
        if part != "log":
            self._append(part, content)
        elif not progress.cut:
            start = progress.sizes.get(part, 0)
            room = max(0, self._log_limit - start)
            self._append(part, content[:room])
            if label == "measured":
                progress.measured = [(progress.measured or [start])[0], progress.sizes[part]]
            if len(content) > room:
                self._cut("limit")

    def close(self, facts: dict[str, str]) -> None:
        if self.progress.facts is not None:
            return
        for part in ("log", "json", "tar"):
            self._expect(part, int(facts[part]))
        if facts["cut"] in _CUTS:
            self._cut(facts["cut"])
        if "empty_json" in facts:
            self._append("json", b"")
        self.progress.facts = facts

    def abandon(self) -> None:
        """The job died before this task's end was seen."""
        if self.progress.facts is None and "end" not in self.progress.damaged:
            self._note("log incomplete: the job ended before the rest was read")
            self.progress.damaged.append("end")

    @property
    def log_incomplete(self) -> bool:
        return self.progress.cut or not {"log", "end"}.isdisjoint(self.progress.damaged)

    def _expect(self, part: str, frames: int) -> None:
        if self.progress.frames.get(part, 0) < frames:
            if part not in self.progress.damaged:
                self.progress.damaged.append(part)
            if part == "log" and not self.progress.cut:
                self._note("log incomplete: the backend lost a part here")

    def _cut(self, why: str) -> None:
        if not self.progress.cut:
            self.progress.cut = True
            self._note(_CUTS[why])

    def _note(self, text: str) -> None:
        self._append("log", f"\n[sweepd: {text}]\n".encode())

    def _append(self, part: str, content: bytes) -> None:
        size = self.progress.sizes.get(part, 0)
        # Bytes past the saved size come from a process that died before saving its state.
        with self.path(part).open("r+b" if size else "wb") as file:
            file.seek(size)
            file.write(content)
            file.truncate()
        self.progress.sizes[part] = size + len(content)

    def unpack(self, retrieve: Callable[[Path], bool]) -> Path | None:
        """The outputs as a folder, or None if there are none. Raises `OutputsMissing`."""
        progress, folder, archive = self.progress, self.path("out"), self.path("tar")
        sent = (progress.facts or {}).get("sent")
        if folder.exists():
            return folder
        if not {"json", "tar"}.isdisjoint(progress.damaged):
            raise OutputsMissing("part of its outputs is missing from the job's log")
        if sent:
            _retrieve_checked(retrieve, archive, sent)
        elif not {"json", "tar"} & progress.sizes.keys():
            return None
        staging = self.path("unpacking")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        if sent or "tar" in progress.sizes:
            _extract(archive, staging)
        if "json" in progress.sizes:
            shutil.copyfile(self.path("json"), staging / "output.json")
        if sent:
            archive.unlink()
        return staging.rename(folder)


class OutputsMissing(Exception):
    pass


class OutputsNotThere(OutputsMissing):
    """They were sent, and may yet arrive."""


def _retrieve_checked(retrieve: Callable[[Path], bool], archive: Path, md5: str) -> None:
    if not retrieve(archive):
        raise OutputsNotThere("its outputs were sent but did not arrive")
    with archive.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    if digest.hexdigest() != md5:
        raise OutputsMissing("its outputs were changed on the way")


def _extract(archive: Path, folder: Path) -> None:
    """Plain files only: nothing that a job packs may point at the daemon's host."""
    try:
        with tarfile.open(archive, "r:") as members:
            for member in members:
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts:
                    continue
                if (member.isfile() or member.islnk()) and (source := members.extractfile(member)):
                    target = folder / name
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with target.open("wb") as file:
                        shutil.copyfileobj(source, file)
                    target.chmod(0o755 if member.mode & 0o100 else 0o644)
    except (tarfile.TarError, KeyError, NotADirectoryError, IsADirectoryError) as error:
        raise OutputsMissing(f"its outputs could not be unpacked: {error}") from None
