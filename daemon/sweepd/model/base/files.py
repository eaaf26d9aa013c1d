"""Reads TOML, CSV and line files as people save them, and writes TOML. The CLI can import it fast.

Libraries that write TOML move tables after plain values, which would reorder axes. Dotted keys and
inline tables keep their place.
"""

import csv
import errno
import io
import json
import os
import re
import stat
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path

import webencodings

from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json, WrittenFloat

MAX_TOML_BYTES = 4 * 2**20
MAX_DATA_BYTES = 64 * 2**20
MAX_NESTING = 32
MAX_TABLE_NAMES = 100_000
_LINE_END = re.compile(r"\r\n|\r|\n")
_GUARD = re.compile(r"'\s*[=+\-@＝＋－＠]")
_PASTED = {
    "[“”‘’]": "replace curly quotes with straight ones",
    "[\u00a0\u200b\u202f]": "replace no-break and zero-width spaces with plain ones",
    "(?m)^```": "remove the ``` lines",
}
_KEY_PART = re.compile(r"""[\w-]+|"[^"\\\n]*(?:\\.[^"\\\n]*)*+"?|'[^'\n]*'?""")
# Comments and long strings are matched only to be passed over. No closing quote is required, so
# that a broken file is still read in one pass.
_TOML_TOKEN = re.compile(
    r"#.*"
    r'|"""[^"\\]*(?:(?:\\[\s\S]|"(?!""))[^"\\]*)*+"{0,5}'
    r"|'''[\s\S]*?(?:'{3,5}|\Z)"
    r"|(?P<header>^[ \t]*\[\[?[ \t]*(?!'''|\"\"\"))?"
    rf"(?P<key>(?:{_KEY_PART.pattern})"
    rf"(?:[ \t]*\.[ \t]*(?:{_KEY_PART.pattern})){{0,{MAX_NESTING + 1}}})"
    r"[ \t]*(?P<end>=|\]\]?[ \t]*(?=#|$))?",
    re.MULTILINE,
)


def read_file(path: Path, limit: int = MAX_DATA_BYTES) -> bytes:
    """Read a file that a sweep or the config names. An `OSError` has the reason in `strerror`.

    A pipe, socket or device could keep the daemon waiting for ever, so none is opened but the
    null device.
    """
    status = path.stat()
    is_special = not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))
    if is_special and not os.path.samestat(status, os.stat(os.devnull)):
        cause = "it is a pipe, socket or device; save its content in a regular file"
        raise OSError(errno.EINVAL, cause, str(path))
    # The flag keeps a pipe that has just taken the file's place from blocking.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        return _at_most(file, limit)


def _read_argument(path: Path, limit: int) -> bytes:
    with path.open("rb") as file:
        return _at_most(file, limit)


def _at_most(file: io.BufferedReader, limit: int) -> bytes:
    data = file.read(limit + 1) or b""
    if len(data) > limit:
        cause = f"larger than the limit of {limit // 2**20} MiB; split it"
        raise OSError(errno.EFBIG, cause, file.name)
    return data


def read_text(
    path: Path, limit: int = MAX_TOML_BYTES, read: Callable[[Path, int], bytes] = _read_argument
) -> str:
    """Read a file's text. It may be a pipe, unless `read_file` is passed to refuse that."""
    try:
        return decode_text(read(path, limit), str(path))
    except OSError as error:
        raise Refused(f"{path}: cannot read it: {error.strerror}") from None


def decode_text(data: bytes, file: str) -> str:
    """Decode UTF-8, or UTF-16 with a BOM. Any other encoding would be a guess."""
    try:
        text, _ = webencodings.decode(data, webencodings.UTF8, errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Refused(f"{file}: line {line} is not UTF-8; save the file as UTF-8") from None
    if "\0" in text:
        raise Refused(f"{file}: holds NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    return text


def parse_toml(text: str, file: str) -> Json:
    if len(text) > MAX_TOML_BYTES:
        raise Refused(f"{file}: larger than the limit of 4 MiB; move long lists to a `lines` file")
    text = _LINE_END.sub("\n", text.lstrip("\ufeff"))
    _check_key_sizes(text, file)
    try:
        data = tomllib.loads(text, parse_float=WrittenFloat)
    except ValueError as error:
        hints = "".join(f"; {hint}" for marks, hint in _PASTED.items() if re.search(marks, text))
        raise Refused(f"{file}: not valid TOML: {error}{hints}") from None
    except RecursionError:
        raise _too_deep(file) from None
    if is_too_deep(data):
        raise _too_deep(file)
    if key := _key_with_nul(data):
        raise Refused(
            f"{file}: {key[1:]}: holds a NUL character, which no path or process can take"
        )
    return data


def _too_deep(where: str) -> Refused:
    return Refused(f"{where}: nested deeper than the limit of {MAX_NESTING} levels")


def _check_key_sizes(text: str, file: str) -> None:
    """Refuse huge keys before parsing, which costs the square of a key's length.

    Each table costs a kilobyte too.
    """
    header: tuple[str, ...] = ()
    tables: set[int] = set()
    for token in _TOML_TOKEN.finditer(text):
        key, end = token["key"] or "", token["end"]
        is_header = token["header"] and end and end != "="
        if not (is_header or "." in key):
            continue
        parts = tuple(_KEY_PART.findall(key))
        if len(parts) > MAX_NESTING + 1:
            line = text.count("\n", 0, token.start()) + 1
            raise _too_deep(f"{file}: line {line}")
        if is_header:
            header = parts
            tables.update(hash(parts[: n + 1]) for n in range(len(parts)))
        elif end == "=":
            tables.update(hash(header + parts[:n]) for n in range(1, len(parts)))
        if len(tables) > MAX_TABLE_NAMES:
            raise Refused(
                f"{file}: names more than the limit of {MAX_TABLE_NAMES:,} tables; "
                "move long lists to a `csv` file"
            )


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
    for _ in range(MAX_NESTING + 1):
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
    has_guards = _GUARD.search(text)
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield reader.line_num + skipped, list(map(_unguarded, row)) if has_guards else row
    except csv.Error as error:
        line = reader.line_num + skipped
        raise Refused(f"{file}: line {line} is not valid CSV ({error}); check its quotes") from None


def _unguarded(cell: str) -> str:
    """Take off the apostrophe that keeps a spreadsheet from running a cell as a formula.

    One that has a partner, as in `'-a b'`, is a shell's quote.
    """
    return cell[1:] if _GUARD.match(cell) and cell.count("'") % 2 else cell


_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_LINE_WIDTH = 80


def toml_text(content: Json, file: str) -> str:
    return "".join(f"{line}\n" for line in _lines(content, file))


def _lines(content: Json, file: str) -> Iterator[str]:
    for key, value in content.items():
        if isinstance(value, dict) and value:
            for name, each in value.items():
                yield f"{_key(key)}.{_key(name)} = {_value(each, f'{file}: {key}.{name}')}"
        else:
            yield f"{_key(key)} = {_value(value, f'{file}: {key}')}"


def _value(value: object, where: str) -> str:
    if not isinstance(value, list):
        return _inline(value, where)
    entries = [_inline(each, f"{where}[{n}]") for n, each in enumerate(value)]
    if sum(map(len, entries)) <= _LINE_WIDTH:
        return f"[{', '.join(entries)}]"
    return "[\n" + "".join(f" {each},\n" for each in entries) + "]"


def _key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else _inline(key, key)


def _inline(value: object, where: str) -> str:
    if value is None:
        raise Refused(f"{where}: is null, which a sweep cannot hold; leave it out")
    if isinstance(value, dict):
        pairs = (f"{_key(key)} = {_inline(each, f'{where}.{key}')}" for key, each in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_inline(each, f"{where}[{n}]") for n, each in enumerate(value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
