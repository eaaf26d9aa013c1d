"""Reading older results from a CSV. The first fault refuses the whole file."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import cast

from sweepd.model.base.errors import ParseError, Refused
from sweepd.model.base.files import parse_csv
from sweepd.model.base.units import parse_unit
from sweepd.model.base.values import Better, Params
from sweepd.model.history.imported import MOST_ROWS, Imported, check_names
from sweepd.model.metrics.numbers import DecimalMark, read_quantity
from sweepd.model.metrics.rules import BUILT_IN_METRICS, MetricRule, Selector

_REQUIRED, _OPTIONAL = ("build", "metric", "value"), ("unit", "better")
# A mark that cannot be a thousands separator, since three digits do not follow it.
_DECIMAL_MARK = re.compile(r"([.,])(?:\d{1,2}|\d{4,})(?![\d.,])|(?<![\d.,])0([.,])\d")


def read_history(
    text: str, file: str, rules: Mapping[str, MetricRule], decimal: DecimalMark | None = None
) -> list[Imported]:
    header, rows = parse_csv(text, file)
    names = [name.lower() if name.lower() in _REQUIRED + _OPTIONAL else name for name in header]
    if wrong := [name for name in _REQUIRED if names.count(name) != 1]:
        raise Refused(
            f"{file}: needs one column called {wrong[0]!r}; the first row must name "
            "build, metric and value"
        )
    records = []
    for line, row in rows:
        records.append((line, dict(zip(names, map(str.strip, row), strict=True))))
        if len(records) > MOST_ROWS:
            raise Refused(f"{file}: has more than the limit of {MOST_ROWS:,} rows; split it")
    if not records:
        raise Refused(f"{file}: has no rows below the column names")
    decimal = decimal or _decimal_mark(cells["value"] for _, cells in records)
    imported = []
    for line, cells in records:
        try:
            imported.append(_read_row(line, cells, rules, decimal))
        except (ParseError, Refused) as fault:
            why = re.sub(r"set decimal = .*", "give --decimal , or --decimal .", str(fault))
            raise Refused(f"{file}: line {line}: {why}; nothing was imported") from None
    return imported


def _decimal_mark(values: Iterable[str]) -> DecimalMark | None:
    """The first value that can be read only one way decides for the whole file."""
    found = next(filter(None, map(_DECIMAL_MARK.search, values)), None)
    return cast(DecimalMark, found[1] or found[2]) if found else None


def _read_row(
    line: int, cells: dict[str, str], rules: Mapping[str, MetricRule], decimal: DecimalMark | None
) -> Imported:
    if empty := [name for name in _REQUIRED if not cells[name]]:
        raise Refused(f"{empty[0]} is empty")
    build, metric = cells["build"], Selector.parse(cells["metric"])
    check_names(build, cells["metric"])
    better = cells.get("better", "").lower() or None
    if better not in (None, "higher", "lower"):
        raise Refused(f"better is {better!r}, but must be higher or lower")
    value, printed = read_quantity(cells["value"], decimal)
    rule = rules.get(metric.name) or MetricRule()
    stated = cells.get("unit") or rule.unit or BUILT_IN_METRICS.get(metric.name, "")
    unit = parse_unit(printed or stated)
    if printed and (unit.base != parse_unit(stated).base if stated else not unit.is_known):
        raise Refused(f"{cells['value']!r} is not a number" + (f" of {stated}" if stated else ""))
    if not math.isfinite(value := unit.to_base(value)):
        raise Refused(f"{cells['value']!r} is not a finite number")
    params: Params = {
        name: text for name, text in cells.items() if text and name not in _REQUIRED + _OPTIONAL
    }
    base = unit.base if printed or stated else ""
    way = cast(Better, better) or rule.better
    return Imported(f"line {line}", build, metric, params, [value], base, way)
