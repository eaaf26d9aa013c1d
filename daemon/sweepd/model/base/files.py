"""Reading TOML, CSV and line files as people save them. Light enough for the CLI to import."""

import codecs
import csv
import io
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json, WrittenFloat

MOST_TOML_BYTES = 4 * 2**20
MOST_DATA_BYTES = 64 * 2**20
MOST_NESTING = 32
_LINE_END = re.compile(r"\r\n|\r|\n")
_PASTED = {
    "[“”‘’]": "replace curly quotes with straight ones",
    "[\u00a0\u200b\u202f]": "replace no-break and zero-width spaces with plain ones",
    "(?m)^```": "remove the ``` lines",
}


def read_text(path: Path, limit: int = MOST_TOML_BYTES) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise Refused(f"{path}: cannot read it: {error.strerror}") from None
    if len(data) > limit:
        raise Refused(f"{path}: larger than the limit of {limit // 2**20} MiB; split it")
    return decode_text(data, str(path))


def decode_text(data: bytes, file: str) -> str:
    """UTF-8, or UTF-16 with a BOM. Any other encoding would be a guess."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refused(f"{file}: line {line} is not UTF-8; save the file as UTF-8") from None
    if "\0" in text:
        raise Refused(f"{file}: holds NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    return text


def parse_toml(text: str, file: str) -> Json:
    if len(text) > MOST_TOML_BYTES:
        raise Refused(f"{file}: larger than the limit of 4 MiB; move long lists to a `lines` file")
    too_deep = Refused(f"{file}: nested deeper than the limit of {MOST_NESTING} levels")
    try:
        data = tomllib.loads(_LINE_END.sub("\n", text.lstrip("\ufeff")), parse_float=WrittenFloat)
    except ValueError as error:
        hints = "".join(f"; {hint}" for marks, hint in _PASTED.items() if re.search(marks, text))
        raise Refused(f"{file}: not valid TOML: {error}{hints}") from None
    except RecursionError:
        raise too_deep from None
    if is_too_deep(data):
        raise too_deep
    if key := _key_with_nul(data):
        raise Refused(
            f"{file}: {key[1:]}: holds a NUL character, which no path or process can take"
        )
    return data


def _key_with_nul(data: object) -> str | None:
    if isinstance(data, dict):
        for name, value in data.items():
            if "\0" in name or (below := _key_with_nul(value)) is not None:
                return f".{name!a}" if "\0" in name else f".{name}{below}"
    if isinstance(data, list):
        return next((key for each in data if (key := _key_with_nul(each)) is not None), None)
    return "" if isinstance(data, str) and "\0" in data else None


def is_too_deep(data: object) -> bool:
    level = [data]
    for _ in range(MOST_NESTING + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
    return bool(level)


def split_lines(text: str) -> list[str]:
    """The lines that are not blank, as written."""
    return [line for line in _LINE_END.split(text) if line.strip()]


def parse_csv(text: str, file: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The header, and each row that is not blank with its line number.

    The header decides between commas, semicolons and tabs.
    """
    skipped = 0
    if hint := re.match(r"sep=(.)(?:\r\n|\r|\n)", text):  # Excel's
        text, skipped, separators = text[hint.end() :], 1, [hint[1]]
        first = ""
    else:
        found = re.search(r'[^\r\n]*[^\s,;"][^\r\n]*', text)
        first = re.sub(r'"[^"]*"', "", found[0]) if found else ""
        separators = [mark for mark in ",;\t" if mark in first.strip(" ")] or [","]
    if len(separators) > 1:
        marks = " and ".join(map(repr, separators))
        raise Refused(f"{file}: the header has both {marks}; use one separator")
    rows = _rows(text, file, separators[0], f"{separators[0]} " in first, skipped)
    _, header = next(rows, (0, []))
    header = [name.strip() for name in header]
    kept = [column for column, name in enumerate(header) if name]
    names = [header[column] for column in kept]
    if not names:
        raise Refused(f"{file}: is empty; the first row must name the columns")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise Refused(f"{file}: two columns are called {repeated[0]!r}; rename one")

    def fitted() -> Iterator[tuple[int, list[str]]]:
        for line, row in rows:
            unnamed = any(cell.strip() for column, cell in enumerate(row) if column not in kept)
            if unnamed or len(row) <= kept[-1]:
                raise Refused(
                    f"{file}: line {line} has {len(row)} cells, but the first row names "
                    f"{len(names)} columns; start with the column names, and quote any cell "
                    f"that holds {separators[0]!r}"
                )
            yield line, [row[column] for column in kept]

    return names, fitted()


def _rows(
    text: str, file: str, separator: str, spaced: bool, skipped: int
) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield reader.line_num + skipped, row
    except csv.Error as error:
        line = reader.line_num + skipped
        raise Refused(f"{file}: line {line} is not valid CSV ({error}); check its quotes") from None
