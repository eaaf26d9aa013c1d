"""The log of a container that runs without the launcher, pieced together over many connections.

Lines are asked for, and spooled, with the node's timestamps. The last timestamp, and the number
of bytes that bore it, mark the place to go on from. If a new connection begins after that
place, the node has rotated lines away.
"""

import re
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from sweepd.plugin import Json
from sweepd_plugins.executors.kubernetes.cluster.pods import seconds

_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-][\d:]+) ")
_MAX_STAMP = 40


class _Lines:
    """Cuts a stream into lines, or parts of lines, each with its timestamp."""

    def __init__(self) -> None:
        self._held = b""
        self._stamp: bytes | None = None

    def cut(self, chunk: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The timestamp is empty for a line that is not the container's, but the kubelet's."""
        chunk, at = self._held + chunk, 0
        while at < len(chunk):
            if self._stamp is None:
                match = _STAMP.match(chunk, at)
                if not match and len(chunk) - at < _MAX_STAMP and b"\n" not in chunk[at:]:
                    break
                self._stamp, at = (match[0], match.end()) if match else (b"", at)
            end = chunk.find(b"\n", at) + 1
            yield self._stamp, chunk[at : end or None]
            self._stamp, at = (None, end) if end else (self._stamp, len(chunk))
        self._held = chunk[at:]


class RawLog:
    def __init__(self, file: Path, limit: int) -> None:
        self._file = file
        self._gap_mark = file.with_suffix(".gap")
        self._limit = limit
        self._size = 0
        self.grew_at = time.monotonic()
        self.first_line_at: float | None = None
        self.complaint = b""
        """What the kubelet sent in place of the log."""
        self._place = (b"", 0)
        self._newest = b""
        self._in_line = False
        self._lines = _Lines()
        self._skipping: int | None = None
        self._overlaps = False
        for stamp, text in self._spooled():
            self._count(stamp, text)

    @property
    def has_gap(self) -> bool:
        """Also if the last connection never came back to the place where the one before ended."""
        return self._gap_mark.exists() or self._skipping is not None

    def resume(self) -> Json:
        self._lines, self.complaint = _Lines(), b""
        stamp, length = self._place
        self._skipping, self._overlaps = length if stamp else None, False
        if not stamp:
            return {"timestamps": "true"}
        since = datetime.fromtimestamp(_time(stamp) - 1, UTC)
        return {"timestamps": "true", "sinceTime": since.strftime("%Y-%m-%dT%H:%M:%SZ")}

    def feed(self, chunk: bytes) -> None:
        fresh = []
        for stamp, text in self._lines.cut(chunk):
            if not stamp:
                self.complaint = (self.complaint + text)[:500]
            elif text := self._unseen(stamp, text):
                self.grew_at = time.monotonic()
                if self._size > self._limit:
                    continue
                if self._in_line and stamp != self._place[0]:
                    fresh.append(b"\n")
                    self._in_line = False
                fresh += [text] if self._in_line else [stamp, text]
                self._count(stamp, text)
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with self._file.open("ab") as spool:
            spool.writelines(fresh)

    def text(self) -> Iterator[bytes]:
        """What the container printed, as far as is known. It may run a little past the limit."""
        lines = _Lines()
        for chunk in self._chunks():
            yield b"".join(text for _, text in lines.cut(chunk))

    def _unseen(self, stamp: bytes, text: bytes) -> bytes:
        if self._skipping is None:
            return text
        if stamp == self._place[0]:
            skipped = min(self._skipping, len(text))
            self._skipping, self._overlaps = self._skipping - skipped or None, True
            return text[skipped:]
        # The two output streams can be slightly out of order, but not by a second.
        if stamp <= self._newest or (self._overlaps and _time(stamp) < _time(self._newest) + 1):
            self._overlaps = True
            return b""
        self._gap_mark.touch()
        self._skipping = None
        return text

    def _count(self, stamp: bytes, text: bytes) -> None:
        if self.first_line_at is None:
            self.first_line_at = _time(stamp)
        earlier, length = self._place
        self._place = (stamp, len(text) + (length if stamp == earlier else 0))
        self._newest = max(self._newest, stamp)
        self._in_line = not text.endswith(b"\n")
        self._size += len(text)

    def _spooled(self) -> Iterable[tuple[bytes, bytes]]:
        lines = _Lines()
        return (piece for chunk in self._chunks() for piece in lines.cut(chunk) if piece[0])

    def _chunks(self) -> Iterator[bytes]:
        if self._file.exists():
            with self._file.open("rb") as spool:
                yield from iter(lambda: spool.read(2**16), b"")


def _time(stamp: bytes) -> float:
    return seconds(stamp.decode().strip()) or 0.0
