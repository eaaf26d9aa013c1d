"""Rows of text as a terminal table, Markdown or CSV, with users' text made harmless in each."""

import csv
import io
import itertools
import re
import textwrap
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal, TypeAlias, get_args

from sweepd.analysis.phrases import printable as printable
from sweepd.model.base.values import Params, as_text

Style: TypeAlias = Literal["table", "json", "csv", "markdown"]
STYLES: tuple[Style, ...] = get_args(Style)
LINE_WIDTH = 100

_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)")
_REFERENCE = re.compile(
    r"""(?<=@)|(?<=[#!$&~%])(?=[\w"])|(?<=:)(?=//)|(?<=www)(?=\.)|(?<=\[)(?=\[)|(?<=GH-)""", re.I
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_LOG_LINES, _LOG_LINE_CHARACTERS = 40, 300
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?")


def markdown_text(text: str) -> str:
    # A forge looks for mentions and links once backslashes are gone; a zero-width joiner stops it.
    pieces = _REFERENCE.split(printable(text))
    return "&zwj;".join(_MARKUP.sub(r"\\\g<0>", piece) for piece in pieces)


def markdown_log(text: str) -> str:
    """Put a log's last lines in a fence that none of them can close."""
    lines = _COLOUR.sub("", text).expandtabs().rstrip().splitlines()[-_LOG_LINES:]
    body = "\n".join(printable(line)[:_LOG_LINE_CHARACTERS] for line in lines)
    # GitLab obeys a line that starts with a slash, even in a fence.
    body = re.sub(r"^( *)/", "\\1\u200d/", body, flags=re.M).replace("@", "@\u200d")
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    return f"{fence}text\n{body}\n{fence}"


def title_line(text: str, style: Style) -> str:
    return f"**{markdown_text(text)}**" if style == "markdown" else printable(text)


def page(
    style: Style,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    right: Iterable[int],
    notes: Sequence[str] = (),
) -> str:
    """Format a table with lines of text below it, for a terminal or as Markdown."""
    if style == "markdown":
        table = markdown_table(header, rows, set(right))
        below = "\n".join(f"- {markdown_text(note)}" for note in notes)
    else:
        table, below = text_table(header, rows, set(right)), "\n".join(map(printable, notes))
    return "\n\n".join(filter(None, [table if rows else "", below]))


def param_names(points: Iterable[Params]) -> list[str]:
    return list(dict.fromkeys(name for params in points for name in params))


def param_cells(params: Params, names: Iterable[str]) -> list[str]:
    return [as_text(params[name]) if name in params else "" for name in names]


def param_headings(names: Iterable[str], taken: Sequence[str]) -> list[str]:
    """Name the parameters' columns, so that one called `mean` cannot pass for that statistic."""
    return [f"params.{name}" if name in taken else name for name in names]


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int]) -> str:
    """Format a table for a terminal. The columns whose positions are in `right` align right."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(position: int, cell: str) -> str:
        padding = " " * (widths[position] - _width(cell))
        return padding + cell if position in right else cell + padding

    return "\n".join("  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in cells)


def fitted_table(header: Sequence[str], rows: Sequence[Sequence[str]], right: range) -> str:
    """Format a table within `LINE_WIDTH`. A first cell that is too long goes above its row."""
    rests = text_table(header[1:], [row[1:] for row in rows], [at - 1 for at in right]).split("\n")
    names = [printable(row[0]) for row in (header, *rows)]
    room = LINE_WIDTH - 2 - max(map(_width, rests))
    column = max((width for width in map(_width, names) if width <= room), default=0)
    lines = []
    for name, rest in zip(names, rests, strict=True):
        if _width(name) > column:
            lines += [name[at : at + LINE_WIDTH] for at in range(0, len(name), LINE_WIDTH)]
            name = ""
        lines.append(f"{name}{' ' * (column - _width(name))}  {rest}")
    return "\n".join(lines)


def is_too_wide(text: str) -> bool:
    return any(_width(line) > LINE_WIDTH for line in text.split("\n"))


def wrapped(lines: Iterable[str]) -> str:
    """Format sentences for a terminal, each within `LINE_WIDTH` and with a hanging indent."""
    wrapper = textwrap.TextWrapper(LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    return "\n".join(wrapper.fill(printable(line)) for line in lines)


def markdown_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int]
) -> str:
    rule = ["---:" if position in right else "---" for position in range(len(header))]
    head, *body = [[markdown_text(cell) for cell in row] for row in (header, *rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))


def csv_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(csv_lines(header, rows))


def csv_lines(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yield each row as CSV, without its line ending."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    for row in itertools.chain([header], rows):
        writer.writerow([_csv_cell(cell) for cell in row])
        yield out.getvalue().removesuffix("\n")
        out.seek(0)
        out.truncate()


def _csv_cell(cell: object) -> object:
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if not isinstance(cell, str):
        return cell
    is_formula = _FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell)
    text = "\n".join(map(printable, cell.split("\n")))
    return "'" + text if is_formula else text


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(each) in "WF" else not unicodedata.combining(each)
        for each in text
    )
