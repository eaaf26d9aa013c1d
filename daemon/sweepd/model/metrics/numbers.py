"""Reads a printed number whole, or not at all."""

import math
import re
from typing import Literal, TypeAlias

from sweepd.model.base.errors import ParseError
from sweepd.model.base.units import parse_unit

DecimalMark: TypeAlias = Literal[".", ","]

_SPACES = "'’_ \u00a0\u202f"
_NOT_FINITE = r"(?i:nan|inf(?:inity)?)\b"
_QUANTITY = re.compile(
    rf"(?P<number>[-+−]?(?:{_NOT_FINITE}|[.,]?[0-9](?:[0-9.,]|[{_SPACES}](?=[0-9]{{3}}))*"
    r"(?:[eE][-+]?[0-9]+)?))\s*(?P<unit>(?:[^\W\d_]|[%/]|1/).*)?"
)
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)")
_DURATION_PART = re.compile(r"(\d+(?:[.,]\d+)?) ?(ms|min|[dhms]) ?")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_MAX_LENGTH = 400


def _written_with(decimal: str, separator: str) -> re.Pattern[str]:
    marks = f"[{separator}{_SPACES}]"
    # As in 12,34,567.
    indian = r"[1-9]\d?(?:,\d\d)+,\d{3}" if separator == "," else "(?!)"
    grouped = rf"[1-9]\d{{0,2}}(?:{marks}\d{{3}})+|{indian}"
    fraction = rf"[{decimal}]\d"
    return re.compile(rf"[-+]?(?:(?:{grouped}|\d+)(?:{fraction}*)?|{fraction}+)(?:[eE][-+]?\d+)?")


_FORMS = {".": _written_with(".", ","), ",": _written_with(",", ".")}


def read_number(text: str, decimal: DecimalMark | None = None) -> float:
    """Read a number. With no `decimal` mark given, it is inferred, and `1,234` is refused."""
    text = text.strip().replace("−", "-")
    if re.fullmatch(rf"[-+]?{_NOT_FINITE}", text):
        return float(text)
    if decimal is None and _EITHER_WAY.fullmatch(text):
        raise ParseError(
            f"{text!r} could have a decimal comma or a thousands separator; "
            'set decimal = "," or decimal = "."'
        )
    for mark in decimal or ".,":
        if len(text) <= _MAX_LENGTH and _FORMS[mark].fullmatch(text):
            return float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", "."))
    raise ParseError(f"{excerpt(text)} is not a number")


def read_quantity(text: str, decimal: DecimalMark | None = None) -> tuple[float, str]:
    """Read a number and any unit after it. `1m30s` and `1:30.5` come as seconds."""
    text = text.strip()
    if len(text) <= _MAX_LENGTH:
        if clock := _CLOCK.fullmatch(text):
            hours, minutes, seconds = (_plain(part or "0") for part in clock.groups())
            return hours * 3600 + minutes * 60 + seconds, "s"
        if len(parts := _DURATION_PART.findall(text)) > 1 and not _DURATION_PART.sub("", text):
            return math.fsum(parse_unit(unit).to_base(_plain(part)) for part, unit in parts), "s"
        if match := _QUANTITY.fullmatch(text):
            return read_number(match["number"], decimal), match["unit"] or ""
    raise ParseError(f"{excerpt(text)} is not a number")


def json_number(value: object) -> float:
    """Read a JSON value as a number. A boolean is none, and a huge integer is infinite."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ParseError(f"{excerpt(str(value))} is not a number")
    try:
        return float(value)
    except OverflowError:
        return math.inf


def _plain(text: str) -> float:
    return float(text.replace(",", "."))


def excerpt(text: str, length: int = 120) -> str:
    """Make text from a log safe and short enough to quote in a reason."""
    text = text.strip()
    return repr(text if len(text) <= length else text[:length] + "…")
