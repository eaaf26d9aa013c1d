"""Cuts the launcher's stream into frames.

A frame starts with the line `@TAG BODY | BODY`, where BODY is `POSITION KIND WORD...`; saying it
twice is a check that costs the shell no process. A `data` frame's words end with the size and MD5
of its content, which follows as lines of base64. Whatever an item prints travels inside such
content, so it cannot pass for a frame. Any other line is noise from the backend or the image.
"""

import binascii
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

MAX_LINE = 2**16
MAX_CONTENT = 2**23
NOISE_KEPT = 4096
_COUNT = re.compile("[0-9]{1,18}")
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
    """Holds at most one frame in memory. A damaged frame is dropped."""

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
