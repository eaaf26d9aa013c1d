"""A log as parsers see it: cleaned in one place, and streamed so that its size does not matter."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweepd.model.metrics.embedded_json import json_documents

_BLOCK = 1 << 18
_MAX_LINE = 1 << 16

_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]?[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|[()][0-~]|[=>78M])"
)
_UNDECODED = re.compile("[\udc80-\udcff]")
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_DATED = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:Z|[-+]\d\d:?\d\d)?"
# As kubectl, CRI, GitHub Actions, Jenkins, TeamCity and ts write them. The leading newline, in
# place of ^, lets the search skip from line to line.
_TIMESTAMP = re.compile(
    rf"\n(?:{_DATED}(?: std(?:out|err) F)?|\[(?:{_DATED}|{_CLOCK})\]:?"
    rf"|[A-Z][a-z]{{2}} [ \d]\d {_CLOCK})(?:[ \t]|(?=\n))"
)


class Log:
    """What a command printed, or a file that it wrote. Each method reads it from the start.

    Colour codes and the timestamps that start lines are gone, CRLF and a bare CR are newlines,
    and bytes that are not UTF-8 are U+FFFD.
    """

    def __init__(self, source: bytes | Path, span: tuple[int, int] | None = None) -> None:
        self._source = source
        self._span = span
        self.unfinished_line = ""
        """Once `lines` has ended: what followed the last newline."""

    def lines(self) -> Iterator[str]:
        """Whole lines, less trailing space. One that no newline ends may have been cut in the
        middle of a number, so it is left out, as is any line of over 64 KiB."""
        rest = ""
        for chunk in self.chunks():
            *lines, rest = (rest + chunk).split("\n")
            rest = rest[: _MAX_LINE + 1]
            yield from [line.rstrip() for line in lines if len(line) <= _MAX_LINE]
        self.unfinished_line = rest

    def json(self, containing: str = "") -> Iterator[Any]:
        """The JSON objects and arrays, wherever they stand, whose text holds `containing`.
        One that is cut off or damaged is a `ParseError`."""
        if not containing or self._holds(containing):
            yield from json_documents(self.chunks(), containing)

    def chunks(self, *, timestamps: bool = False) -> Iterator[str]:
        """All of the text, in pieces that end with a line unless the line is very long."""
        starts_line = True
        for text in self._decoded():
            if "\x1b" in text:
                text = _ESCAPE.sub("", text)
            if not text.isascii():
                # Tools in a Latin-1 locale print these two as single bytes.
                text = text.replace("\udcb5", "µ").replace("\udcb1", "±").replace("\ufeff", "")
                text = _UNDECODED.sub("\ufffd", text)
            if not timestamps:
                text = _TIMESTAMP.sub("\n", "\n" * starts_line + text)[starts_line:]
            starts_line = text.endswith("\n")
            yield text

    def _holds(self, wanted: str) -> bool:
        tail = ""
        for text in self._decoded():
            if wanted in tail + text:
                return True
            tail = text[-len(wanted) :]
        return False

    def _decoded(self) -> Iterator[str]:
        utf8 = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
        held = ""
        for block in self._blocks():
            held += decoder.decode(block)
            if end := held.rfind("\n") + 1 or (len(held) if len(held) > _BLOCK else 0):
                yield held[:end]
                held = held[end:]
        if held := held + decoder.decode(b"", final=True):
            yield held

    def _blocks(self) -> Iterator[bytes]:
        source = self._source
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream:
            start, end = self._span or (0, stream.seek(0, io.SEEK_END))
            stream.seek(start)
            while block := stream.read(max(0, min(_BLOCK, end - stream.tell()))):
                yield block
