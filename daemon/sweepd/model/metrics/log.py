"""A log as parsers see it: cleaned in one place, and streamed so that its size does not matter."""

import contextlib
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import webencodings
from webencodings import UTF8

from sweepd.model.base.errors import ParseError
from sweepd.model.metrics.numbers import excerpt
from sweepd.model.metrics.sieve import Span, spans_near

T = TypeVar("T")

_BLOCK = 1 << 18
_MAX_LINE = 1 << 16

_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]?[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|[()][0-~]|[=>78M])"
)
_COMMON_ESCAPES = 4
_UNDECODED = re.compile("[\udc80-\udcff]")
# A log that was pasted from a page has these. One between digits separates thousands.
_NO_BREAK_SPACE = re.compile(r"\xa0(?:(?<!\d\xa0)|(?!\d))")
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

    It is UTF-8, or UTF-16 with a byte order mark. Colour codes and the timestamps that start lines
    are gone, CRLF and a bare CR are newlines, and bytes that are not UTF-8 are U+FFFD.
    """

    def __init__(self, source: bytes | Path, span: tuple[int, int] | None = None) -> None:
        self._source = source
        self._spans = [span] if span else []
        self.unfinished_line = ""
        """Once `lines` has ended: what followed the last newline."""

    def read_near(self, clues: Sequence[str], read: Callable[["Log"], list[T]]) -> list[T]:
        """Return what `read` finds near the clues or, failing that, in the whole log."""
        if clues and (near := self.near(clues)) is not self:
            # A fault is looked for again in the whole log, which has the true line numbers.
            with contextlib.suppress(ParseError):
                if found := read(near):
                    return found
        return read(self)

    def near(self, clues: Sequence[str]) -> "Log":
        """Return the log without its long stretches that hold none of these texts."""
        if webencodings.iter_decode(self._blocks(), UTF8)[1] is not UTF8:
            return self  # The search below is for the clues' bytes in UTF-8.
        # Latin-1 maps each byte to a character, so nothing has to be decoded.
        wanted = [clue.encode().decode("latin-1") for clue in clues]

        def has_clue(piece: bytes) -> bool:
            return any(map(_without_escapes(piece.decode("latin-1")).__contains__, wanted))

        with self._open() as stream:
            [whole] = self._spans_of(stream)
            spans = spans_near(stream, whole, has_clue)
        if spans == [whole]:
            return self
        shorter = Log(self._source)
        shorter._spans = spans
        return shorter

    def lines(self) -> Iterator[str]:
        """Yield the whole lines, with plain spaces for no-break ones and none at the end.

        A line that no newline ends may have been cut in the middle of a number, so it is left
        out, as is any line of over 64 KiB.
        """
        return itertools.chain.from_iterable(self.batches())

    def batches(self) -> Iterator[list[str]]:
        """Yield the same lines as `lines`, many at a time."""
        rest = ""
        for chunk in self.chunks():
            spaced = _NO_BREAK_SPACE.sub(" ", chunk) if "\xa0" in chunk else chunk
            lines = (rest + spaced).split("\n")
            rest = lines.pop()[: _MAX_LINE + 1]
            yield [line.rstrip() for line in lines if len(line) <= _MAX_LINE]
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
            text = _without_escapes(text).replace("\ufeff", "")
            if not _is_all_decoded(text):
                # Tools in a Latin-1 locale print these two as single bytes.
                text = text.replace("\udcb5", "µ").replace("\udcb1", "±")
                text = _UNDECODED.sub("\ufffd", text)
            if not timestamps:
                lead = "\n" if starts_line else ""
                text = _TIMESTAMP.sub("\n", lead + text)[len(lead) :]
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
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        held = ""
        for text in self._texts():
            held += newlines.decode(text)
            if end := held.rfind("\n") + 1 or (len(held) if len(held) > _BLOCK else 0):
                yield held[:end]
                held = held[end:]
        if held := held + newlines.decode("", final=True):
            yield held

    def _texts(self) -> Iterator[str]:
        decoder = webencodings.IncrementalDecoder(UTF8, "surrogateescape")
        try:
            yield from map(decoder.decode, self._blocks())
            yield decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            raise ParseError("the UTF-16 text is cut off or damaged; save it as UTF-8") from None

    def _blocks(self) -> Iterator[bytes]:
        with self._open() as stream:
            for start, end in self._spans_of(stream):
                stream.seek(start)
                while block := stream.read(max(0, min(_BLOCK, end - stream.tell()))):
                    yield block

    def _open(self) -> BinaryIO:
        source = self._source
        return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")

    def _spans_of(self, stream: BinaryIO) -> list[Span]:
        return self._spans or [(0, stream.seek(0, io.SEEK_END))]


def _without_escapes(text: str) -> str:
    # A log repeats a few codes, and replacing each in turn is far quicker than the pattern.
    for _ in range(_COMMON_ESCAPES):
        if (at := text.find("\x1b")) < 0:
            return text
        if not (code := _ESCAPE.match(text, at)):
            break
        text = text.replace(code[0], "")
    return _ESCAPE.sub("", text)


def _is_all_decoded(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


# JSON documents are found among other text in one pass, and in bounded memory.

MAX_DOCUMENT = 64 << 20

_LOOKAHEAD = 256
_MANY_LINES = 1 << 14
# An object anywhere, or an array of objects; other arrays only where they fill their lines,
# since so much chatter starts like `[1] done`.
_START = re.compile(
    r'\{(?=\s{0,200}")|\[(?:(?=\s{0,200}\{\s{0,50}")|(?<![^\n]\[)(?=\n|[-\d"][^\]\n]{0,9999}\]\n))'
)
_UNINDENTED = re.compile(r"\n[^\s\]}]")
_LAST_TOKEN = re.compile(r"[-+.\w\\]{0,12}\s*")
_DECODER = json.JSONDecoder()


class _Cursor:
    """A position in a stream of text, which keeps only what lies ahead of it."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks
        self._text = "\n"
        self._at = 1
        self._lines_dropped = 0

    def ahead(self, length: int) -> str:
        self._load(length)
        return self._text[self._at : self._at + length]

    def advance(self, length: int) -> None:
        self._at += length

    def seek(self, pattern: re.Pattern[str], marks: str = "") -> bool:
        """Move to the next match, which starts with one of the `marks` if any are given."""
        while True:
            more = self._load(2 * _LOOKAHEAD)
            if match := pattern.search(self._text, self._at):
                self._at = match.start()
                return True
            if not more:
                return False
            self._at = len(self._text) - _LOOKAHEAD
            # Text that lacks every mark is passed over many times faster than a pattern reads it.
            while marks and self._load(2 * _LOOKAHEAD) and not any(m in self._text for m in marks):
                self._at = len(self._text)

    @property
    def starts_line(self) -> bool:
        return self._text[self._at - 1] == "\n"

    def line(self, offset: int) -> int:
        return self._lines_dropped + self._text.count("\n", 0, self._at + offset)

    def _load(self, length: int) -> bool:
        missing = self._at + length - len(self._text)
        pieces = []
        while missing > 0 and (chunk := next(self._chunks, None)) is not None:
            pieces.append(chunk)
            missing -= len(chunk)
        if pieces:
            # One character stays behind the position, to tell whether a line starts there.
            self._lines_dropped += self._text.count("\n", 0, self._at - 1)
            self._text, self._at = "".join([self._text[self._at - 1 :], *pieces]), 1
        return missing <= 0


def json_documents(chunks: Iterator[str], containing: str) -> Iterator[Any]:
    """Yield the JSON documents in the text that hold `containing`.

    Text that only starts like JSON is passed over. A damaged document is an error, because the
    objects inside it, or an earlier document, would pass for the result.
    """
    cursor = _Cursor(chunks)
    found, first_fault = False, None
    while cursor.seek(_START, "{["):
        text, outcome = _decode(cursor)
        if not isinstance(outcome, json.JSONDecodeError):
            cursor.advance(len(text))
            for source, document in itertools.chain([(text, outcome)], _json_lines(cursor)):
                if containing in source:
                    found = True
                    yield document
            continue
        sound = text[: outcome.pos]
        if containing in sound and '"' in text:
            if _ran_out(outcome):
                raise ParseError(f"the JSON that starts on line {cursor.line(0)} is cut off")
            if containing or sound.count("\n") > 1 or (cursor.starts_line and '":' in sound):
                raise _damaged(cursor, outcome)
            first_fault = first_fault or _damaged(cursor, outcome)
        cursor.advance(max(1, len(sound.rstrip())))
        if not cursor.seek(_UNINDENTED):
            break
    if first_fault and not found:
        raise first_fault


def _json_lines(cursor: _Cursor) -> Iterator[tuple[str, Any]]:
    """Yield the text and value of each sound object on the next lines, with no search."""
    text, at = cursor.ahead(_MANY_LINES), 0
    with contextlib.suppress(RecursionError, ValueError):  # `_decode` finds out what is wrong.
        while text.startswith('\n{"', at):
            document, end = _DECODER.raw_decode(text, at + 1)
            yield text[at + 1 : end], document
            at = end
    cursor.advance(at)


def _decode(cursor: _Cursor) -> tuple[str, Any]:
    """Return the text at the cursor with its document, or with the error that it gave."""
    length = 1024
    while True:
        text = cursor.ahead(length)
        try:
            document, end = _DECODER.raw_decode(text)
        except json.JSONDecodeError as error:
            if len(text) < length or not _ran_out(error):
                return text, error
        except (RecursionError, ValueError):
            return text, json.JSONDecodeError("Too deep or too long a value", text, 0)
        else:
            return text[:end], document
        if length >= MAX_DOCUMENT:
            raise ParseError(
                f"the JSON that starts on line {cursor.line(0)} is larger than "
                f"{MAX_DOCUMENT >> 20} MiB; have the tool leave out its raw samples"
            )
        length *= 4


def _ran_out(error: json.JSONDecodeError) -> bool:
    """Whether more text could fix it: the fault is in the last token."""
    in_string = error.msg.startswith("Unterminated string")
    return in_string or _LAST_TOKEN.fullmatch(error.doc, error.pos) is not None


def _damaged(cursor: _Cursor, error: json.JSONDecodeError) -> ParseError:
    line = error.doc[error.doc.rfind("\n", 0, error.pos) + 1 :].partition("\n")[0]
    return ParseError(f"the JSON is damaged on line {cursor.line(error.pos)}: {excerpt(line)}")
