"""Cuts the launcher's stream into frames, and keeps each task's share in files.

A frame starts with the line `@TAG BODY | BODY`, where BODY is `POSITION KIND WORD...`; saying it
twice is a check that costs the shell no process. A `data` frame's words end with the size and MD5
of its content, which follows as lines of base64, or else with `short` and its bytes in hex.
Whatever an item prints travels inside such content, so it cannot pass for a frame. Any other line
is noise from the backend or the image.
"""

import binascii
import hashlib
import json
import os
import re
import shutil
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from sweepd.model.base.values import Json

MAX_LINE = 2**16
MAX_CONTENT = 2**23
NOISE_KEPT = 4096
_COUNT = re.compile("[0-9]{1,18}")
_SHORT = re.compile("[a-z]+ [0-9]{1,18} short((?: [0-9a-f]{2})+)")
_OUT_IN_THE_JOB = re.compile(r"/.*?/sweepd-[0-9a-f]{12}-[0-9]+-[0-9]+/[0-9]+/out/")
MAX_LINKS_IN_A_ROW = 40
_BASE64 = re.compile(rb"[A-Za-z0-9+/]+={0,2}|={1,2}")


def stream_tag(batch_name: str) -> str:
    return hashlib.sha256(batch_name.encode()).hexdigest()[:12]


@dataclass
class Frame:
    position: int
    kind: str
    words: list[str]
    content: bytes = b""


class FrameSplitter:
    """A parser that holds at most one frame in memory, and drops a damaged one."""

    def __init__(self, batch_name: str, offset: int = 0, noise: bytes = b"") -> None:
        self._header = re.compile(
            rb"@%s ((-?\d{1,18}) ([a-z]+)([^|]*)) \| \1$" % stream_tag(batch_name).encode()
        )
        self.offset = offset
        """Where in the stream the last whole frame or line of noise ended."""
        self.noise = noise
        self._read = offset
        self._partial = b""
        self._open: Frame | None = None
        self._lines: list[bytes] = []
        self._missing = 0

    def feed(self, data: bytes) -> Iterator[Frame]:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            self._read += len(line) + 1
            frame = self._take(line.removesuffix(b"\r"))
            if self._open is None:
                self.offset = self._read
            if frame:
                yield frame
        if len(self._partial) > MAX_LINE:
            self._read += len(self._partial) - MAX_LINE
            self._partial = self._partial[-MAX_LINE:]

    @property
    def unfinished_line(self) -> bytes:
        return b"" if self._open or b"@" in self._partial else self._partial[-NOISE_KEPT:]

    def _take(self, line: bytes) -> Frame | None:
        # A header can follow the stump of a line that was cut short.
        if b"@" in line and (header := self._header.search(line)):
            words = header[4].decode(errors="replace").split()
            return self._begin(Frame(int(header[2]), header[3].decode(), words))
        if self._open and _BASE64.fullmatch(line):
            self._lines.append(line)
            self._missing -= len(line)
            return self._finish(self._open) if self._missing <= 0 else None
        if line and (len(line) < 76 or not _BASE64.fullmatch(line)):
            self.noise = (self.noise + line + b"\n")[-NOISE_KEPT:]
        return None

    def _begin(self, frame: Frame) -> Frame | None:
        self._open, self._lines = None, []
        if frame.kind != "data":
            return frame
        if short := _SHORT.fullmatch(" ".join(frame.words)):
            frame.content = bytes.fromhex(short[1])
            return frame
        numbers = frame.words[1::2] if len(frame.words) == 5 else [""]
        if all(map(_COUNT.fullmatch, numbers)) and int(numbers[1]) < MAX_CONTENT:
            self._open, self._missing = frame, (int(frame.words[3]) + 2) // 3 * 4
        return None

    def _finish(self, frame: Frame) -> Frame | None:
        encoded = b"".join(self._lines)
        self._open, self._lines = None, []
        try:
            content = binascii.a2b_base64(encoded)
            # Jobs that an earlier release started send masked text as hex.
            frame.content = bytes.fromhex(content.decode()) if frame.words[2] == "hex" else content
        except ValueError:
            return None
        is_whole = hashlib.md5(content, usedforsecurity=False).hexdigest() == frame.words[4]
        return frame if is_whole else None


LOG_LABELS = ("log", "measured", "after")
"""The labels of a log's frames. The last two mark what the command and `after` printed."""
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
    after: list[int] | None = None
    """The byte range of the log that `after` printed, when it last ran."""
    cut: bool = False
    facts: dict[str, str] | None = None
    """From the `end` frame."""


class TaskSpool:
    """One task's share of a stream, kept in files on the daemon's host."""

    def __init__(self, folder: Path, position: int, progress: Progress, log_limit: int) -> None:
        self._stem, self.progress, self._log_limit = folder / str(position), progress, log_limit

    def path(self, part: str) -> Path:
        return self._stem.with_suffix(f".{part}")

    def is_intact(self) -> bool:
        """Tell whether the files are as long as the saved state says, as a power cut may undo."""
        return all(
            self.path(part).exists() and self.path(part).stat().st_size >= size
            for part, size in self.progress.sizes.items()
        )

    def add(self, label: str, number: int, content: bytes) -> None:
        progress, part = self.progress, "log" if label in LOG_LABELS else label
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
            elif label == "after":
                first, last = progress.after or (start, start)
                progress.after = [first if last == start else start, progress.sizes[part]]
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

    def telling_span(self) -> tuple[int, int]:
        """Return the log's byte range of the step that failed, or else of the command."""
        progress = self.progress
        step = (progress.facts or {}).get("step", "command")
        if step in ("command", "outputs"):
            start, stop = progress.measured or (0, 0)
        elif step == "after":
            start, stop = progress.after or (0, 0)
        else:
            start, stop = 0, progress.after[0] if progress.after else progress.sizes["log"]
        return start, stop

    def abandon(self) -> None:
        """Mark the log as incomplete, because the job died before this task's end was seen."""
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
        """Return the outputs as a folder, or None if there are none. May raise `OutputsMissing`."""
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
    """The outputs were sent, and may yet arrive."""


def _retrieve_checked(retrieve: Callable[[Path], bool], archive: Path, md5: str) -> None:
    if not retrieve(archive):
        raise OutputsNotThere("its outputs were sent but did not arrive")
    with archive.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    if digest.hexdigest() != md5:
        raise OutputsMissing("its outputs were changed on the way")


def _extract(archive: Path, folder: Path) -> None:
    """Unpack plain files only: nothing that a job packs may point at the daemon's host.

    A symbolic link that leads to one of those files becomes that file, as it does in a local run.
    """
    links: dict[str, str] = {}
    try:
        with tarfile.open(archive, "r:") as members:
            for member in members:
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts:
                    continue
                if member.issym():
                    links[str(name)] = member.linkname
                elif (member.isfile() or member.islnk()) and (
                    source := members.extractfile(member)
                ):
                    target = folder / name
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with target.open("wb") as file:
                        shutil.copyfileobj(source, file)
                    target.chmod(0o755 if member.mode & 0o100 else 0o644)
        for link in links:
            if (found := _resolved(link, links)) and os.path.isfile(folder / found):
                (folder / link).parent.mkdir(parents=True, exist_ok=True)
                (folder / link).hardlink_to(folder / found)
    except (
        tarfile.TarError,
        KeyError,
        NotADirectoryError,
        IsADirectoryError,
        FileExistsError,
    ) as error:
        raise OutputsMissing(f"its outputs could not be unpacked: {error}") from None


def _resolved(path: str, links: Mapping[str, str]) -> str:
    """Return where a path leads by an archive's own links, or "" if that is outside it."""
    done: list[str] = []
    todo, followed = path.split("/")[::-1], 0
    while todo:
        if (part := todo.pop()) == "..":
            if not done:
                return ""
            done.pop()
        elif (target := links.get("/".join([*done, part]))) is not None:
            if inside := _OUT_IN_THE_JOB.match(target):
                done, target = [], target[inside.end() :]
            if target.startswith("/") or (followed := followed + 1) > MAX_LINKS_IN_A_ROW:
                return ""
            todo += target.split("/")[::-1]
        elif part not in ("", "."):
            done.append(part)
    return "/".join(done)


JOURNAL_VERSION = 1
_SPARE_LINES = 200
"""With more than a line for each task and this many others, the file is written afresh."""


class Journal:
    """A record of how far a job's stream has been read, which is cheap to keep current.

    Each line is a JSON object: the reader's place, and the progress of the tasks that changed. A
    reader's first save replaces the file, so no line ever follows a torn one.
    """

    def __init__(self, folder: Path) -> None:
        self._file = folder / "state"
        self._lines = 0

    def save(self, place: Json, spools: Mapping[int, TaskSpool], changed: Iterable[int]) -> None:
        afresh = not 0 < self._lines < len(spools) + _SPARE_LINES
        tasks = {at: vars(spools[at].progress) for at in (spools if afresh else changed)}
        line = json.dumps({"version": JOURNAL_VERSION, "place": place, "tasks": tasks}) + "\n"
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
        """Return the reader's place, if any, and the tasks' progress as of the last whole line."""
        place: Json = {}
        tasks: Json = {}
        try:
            for entry in map(json.loads, self._file.read_bytes().splitlines()):
                if entry["version"] != JOURNAL_VERSION:
                    break
                place = entry["place"]
                tasks |= entry["tasks"]
        except (FileNotFoundError, ValueError):
            pass
        return place, {int(at): Progress(**fields) for at, fields in tasks.items()}
