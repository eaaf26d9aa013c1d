"""Finding JSON documents among other text, in one pass and bounded memory."""

import json
import re
from collections.abc import Iterator
from typing import Any

from sweepd.model.base.errors import ParseError
from sweepd.model.metrics.numbers import excerpt

MAX_DOCUMENT = 64 << 20

_LOOKAHEAD = 256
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

    def seek(self, pattern: re.Pattern[str]) -> bool:
        while True:
            more = self._load(2 * _LOOKAHEAD)
            if match := pattern.search(self._text, self._at):
                self._at = match.start()
                return True
            if not more:
                return False
            self._at = len(self._text) - _LOOKAHEAD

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
    """Text that only starts like JSON is passed over. A damaged document is an error, because
    the objects inside it, or an earlier document, would pass for the result."""
    cursor = _Cursor(chunks)
    found, first_fault = False, None
    while cursor.seek(_START):
        text, outcome = _decode(cursor)
        if not isinstance(outcome, json.JSONDecodeError):
            if containing in text:
                found = True
                yield outcome
            cursor.advance(len(text))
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


def _decode(cursor: _Cursor) -> tuple[str, Any]:
    """The document at the cursor with its text, or the text that was tried with the error."""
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
