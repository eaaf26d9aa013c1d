"""Reads older results from a CSV, or from what asv and github-action-benchmark keep."""

import itertools
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from pydantic import ValidationError

from sweepd.model.base.errors import ParseError, Refused
from sweepd.model.base.files import parse_csv
from sweepd.model.base.units import parse_unit
from sweepd.model.base.values import Better, Params, as_text
from sweepd.model.history.action import action_rows
from sweepd.model.history.asv import asv_rows
from sweepd.model.history.rows import Imported, check_names, fault_of
from sweepd.model.history.series import Series
from sweepd.model.metrics.numbers import DecimalMark, read_quantity
from sweepd.model.metrics.rules import BUILT_IN_METRICS, MetricRule, Selector

MAX_ROWS = 200_000

_REQUIRED, _OPTIONAL = ("build", "metric", "value"), ("unit", "better")
_OWN = _REQUIRED + _OPTIONAL
_ORIGIN = ("executor", "set")
# `history` writes these for parameters whose names its own columns have.
_RENAMED = {f"params.{name}": name for name in _OWN + _ORIGIN}
# A mark that cannot be a thousands separator, since three digits do not follow it.
_DECIMAL_MARK = re.compile(r"([.,])(?:\d{1,2}|\d{4,})(?![\d.,])|(?<![\d.,])0([.,])\d")


def read_history(
    text: str, file: str, rules: Mapping[str, MetricRule], decimal: DecimalMark | None = None
) -> list[Imported]:
    header, rows = parse_csv(text, file)
    names = [
        low if (low := name.lower()) in _OWN and low not in header else name for name in header
    ]
    if wrong := [name for name in _REQUIRED if names.count(name) != 1]:
        raise Refused(
            f"{file}: needs one column called {wrong[0]!r}; the first row must name "
            "build, metric and value"
        )
    records = []
    for line, row in rows:
        records.append((line, dict(zip(names, map(str.strip, row), strict=True))))
        if len(records) > MAX_ROWS:
            raise Refused(f"{file}: has more than the limit of {MAX_ROWS:,} rows; split it")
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
    """Take the file's decimal mark from the first value that can be read only one way."""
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
    columns: tuple[str, ...] = _OWN
    origin = None
    if cells.get("executor") and "set" in cells:
        pairs = (pair.partition("=") for pair in re.split(r" (?=\w+=)", cells["set"]) if pair)
        columns, origin = _OWN + _ORIGIN, (cells["executor"], {n: text for n, _, text in pairs})
    params: Params = {
        _RENAMED.get(name, name): text
        for name, text in cells.items()
        if text and name not in columns
    }
    base = unit.base if printed or stated else ""
    way = cast(Better, better) or rule.better
    return Imported(f"line {line}", build, metric, params, [value], base, way, origin=origin)


_START = re.compile(r"\s*(?:window\.BENCHMARK_DATA\s*=\s*)?(?=\{)")


def is_tool_history(text: str) -> bool:
    return bool(_START.match(text))


def read_tool_history(
    text: str,
    file: str,
    rules: Mapping[str, MetricRule],
    *,
    as_suite: bool = False,
    left_out: list[str] | None = None,
) -> list[Imported]:
    """Read the results of asv or github-action-benchmark, oldest first.

    Nobody can mend years of a tool's own files, so a part that cannot be used is only noted in
    `left_out`. With `as_suite`, asv's results get the names that they have in a `[suite]`.
    """
    left_out = [] if left_out is None else left_out
    try:
        # The script's name is blanked, so that a fault's line and column are the file's.
        start = text.index("{")
        data = json.loads(re.sub(r"\S", " ", text[:start]) + text[start:].rstrip().rstrip(";"))
        rows = list(itertools.islice(_rows(data, file, as_suite, left_out), MAX_ROWS + 1))
    except ValidationError as error:
        raise Refused(f"{file}: {fault_of(error)}; nothing was imported") from None
    except (ValueError, RecursionError) as error:
        raise Refused(f"{file}: is not valid JSON: {error}") from None
    except Refused as fault:
        raise Refused(f"{file}: {fault}; nothing was imported") from None
    if len(rows) > MAX_ROWS:
        raise Refused(f"{file}: has more than the limit of {MAX_ROWS:,} results; split it")
    if not any(row.values for row in rows):
        why = f" that can be used; {left_out[0]}" if left_out else ""
        raise Refused(f"{file}: holds no results{why}")
    return [
        row._replace(better=rule.better)
        if (rule := rules.get(row.metric.name)) and rule.better
        else row
        for row in rows
    ]


def _rows(
    data: dict[str, Any], file: str, as_suite: bool, left_out: list[str]
) -> Iterator[Imported]:
    if "entries" in data:
        return action_rows(data, left_out)
    if "commit_hash" in data:
        return asv_rows({"files": {file: data}}, as_suite, left_out)
    if "files" in data:
        return asv_rows(data, as_suite, left_out)
    raise Refused(
        "is neither github-action-benchmark's data.js nor a result of asv; "
        "for asv, give its results folder"
    )


_Key = tuple[str, frozenset[tuple[str, str]]]
# Trying each of very many columns would take time in their square.
_PARAMETERS_TRIED = 16


def look_alikes(new: Iterable[Series], old: Iterable[Series]) -> dict[str, Series]:
    """Map each new series' identity to an old series, or an earlier new one, that it resembles."""
    whole: dict[_Key, Series] = {}
    less_one: dict[_Key, Series] = {}

    def remember(series: Series) -> None:
        key = _key(series)
        whole.setdefault(key, series)
        for shorter in _shorter(key):
            less_one.setdefault(shorter, series)

    for series in old:
        remember(series)
    found = {}
    for series in new:
        key = _key(series)
        alike = [whole.get(key), *map(whole.get, _shorter(key)), less_one.get(key)]
        if first := next(filter(None, alike), None):
            found[series.identity] = first
        remember(series)
    return found


def _plain(text: str) -> str:
    """Return a text without case, spaces or characters that do not show."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(each for each in folded if each.isprintable() and not each.isspace())


def _key(series: Series) -> _Key:
    named: Mapping[str, str] = series.labels | {n: as_text(v) for n, v in series.params.items()}
    return _plain(series.name), frozenset((_plain(n), _plain(v)) for n, v in named.items())


def _shorter(key: _Key) -> Iterator[_Key]:
    name, pairs = key
    yield from ((name, pairs - {pair}) for pair in sorted(pairs)[:_PARAMETERS_TRIED])
