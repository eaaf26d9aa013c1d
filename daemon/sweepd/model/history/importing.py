"""Reads older results from a CSV, or from what asv and github-action-benchmark keep."""

import itertools
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sweepd.model.base.errors import ParseError, Refused
from sweepd.model.base.files import parse_csv
from sweepd.model.base.units import parse_unit, usual_direction
from sweepd.model.base.values import Better, Machine, Params, as_text
from sweepd.model.history.series import Series
from sweepd.model.metrics.numbers import DecimalMark, read_quantity
from sweepd.model.metrics.rules import BUILT_IN_METRICS, MetricRule, Selector
from sweepd.model.sweep.suite import BENCHMARK, TIME

MAX_ROWS = 200_000
_MAX_BUILD = 200


class Imported(NamedTuple):
    where: str
    """The row's place in the file, for messages."""
    build: str
    metric: Selector
    params: Params
    values: Sequence[float]
    unit: str
    """A base unit, or empty if neither the file nor the sweep names one."""
    better: Better | None
    machine: Machine | None = None


def check_names(build: str, metric: str) -> None:
    if len(build) > _MAX_BUILD or not build.isprintable():
        raise Refused(f"build must be one line of at most {_MAX_BUILD} characters")
    if not metric.isprintable():
        raise Refused("metric must be one line, with no control characters")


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
    params: Params = {
        name: text for name, text in cells.items() if text and name not in _REQUIRED + _OPTIONAL
    }
    base = unit.base if printed or stated else ""
    way = cast(Better, better) or rule.better
    return Imported(f"line {line}", build, metric, params, [value], base, way)


_START = re.compile(r"\s*(?:window\.BENCHMARK_DATA\s*=\s*)?(?=\{)")
_DEFAULT_SUITE = "Benchmark"
_DIRECTIONS: dict[str, Better] = {
    "customBiggerIsBetter": "higher",
    "customSmallerIsBetter": "lower",
}
_ASV_UNITS = {"time": "seconds", "timeraw": "seconds", "mem": "bytes", "peakmem": "bytes"}
_ASV_METRICS = {
    **dict.fromkeys(("time", "timeraw"), TIME),
    **dict.fromkeys(("mem", "memory"), "size"),
    **dict.fromkeys(("peakmem", "peakmemory"), "peak_rss"),
}
"""The metric of a suite's benchmark, by the prefix of its name or by its `type`."""
# A limit makes pydantic read the text, and so refuse one that cannot be encoded.
_Text = Annotated[str, Field(max_length=10_000)]
_Name = Annotated[str, Field(min_length=1, max_length=10_000)]


class _Foreign(BaseModel):
    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)


class _Commit(_Foreign):
    id: _Name


class _Bench(_Foreign):
    name: _Name
    value: float = Field(allow_inf_nan=False)
    unit: _Text = ""


class _Entry(_Foreign):
    commit: _Commit
    date: float = 0
    tool: str = ""
    benches: list[_Bench]


class _ActionData(_Foreign):
    entries: dict[_Text, list[_Entry]]


class _AsvBenchmark(_Foreign):
    type: _Text = ""
    unit: _Text = ""
    param_names: list[_Name] = []


class _AsvResult(_Foreign):
    result: list[float | None] | float | None = None
    params: list[list[_Text]] | None = None
    samples: list[list[float] | None] | None = None


class _AsvFile(_Foreign):
    commit_hash: _Name
    date: float | None = None
    env_name: _Text = ""
    params: dict[str, _Text | None] = {}
    result_columns: list[str] | None = None
    results: dict[_Name, Any]


class _AsvFolder(_Foreign):
    """What `sweepd import` makes of a folder."""

    benchmarks: dict[str, _AsvBenchmark] = {}
    files: dict[str, _AsvFile]


def is_tool_history(text: str) -> bool:
    return bool(_START.match(text))


def read_tool_history(
    text: str, file: str, rules: Mapping[str, MetricRule], *, as_suite: bool = False
) -> list[Imported]:
    """Read the results of asv or github-action-benchmark, oldest first.

    With `as_suite`, asv's results get the names that its harness gives them in a `[suite]`.
    """
    try:
        # The script's name is blanked, so that a fault's line and column are the file's.
        start = text.index("{")
        data = json.loads(re.sub(r"\S", " ", text[:start]) + text[start:].rstrip().rstrip(";"))
        rows = list(itertools.islice(_rows(data, file, as_suite), MAX_ROWS + 1))
    except ValidationError as error:
        raise Refused(f"{file}: {_fault(error)}; nothing was imported") from None
    except (ValueError, RecursionError) as error:
        raise Refused(f"{file}: is not valid JSON: {error}") from None
    except Refused as fault:
        raise Refused(f"{file}: {fault}; nothing was imported") from None
    if len(rows) > MAX_ROWS:
        raise Refused(f"{file}: has more than the limit of {MAX_ROWS:,} results; split it")
    if not rows:
        raise Refused(f"{file}: holds no results")
    return [
        row._replace(better=rule.better)
        if (rule := rules.get(row.metric.name)) and rule.better
        else row
        for row in rows
    ]


def _fault(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


def _rows(data: dict[str, Any], file: str, as_suite: bool) -> Iterator[Imported]:
    if "entries" in data:
        return _action_rows(_ActionData.model_validate(data))
    if "commit_hash" in data:
        return _asv_rows(_AsvFolder(files={file: _AsvFile.model_validate(data)}), as_suite)
    if "files" in data:
        return _asv_rows(_AsvFolder.model_validate(data), as_suite)
    raise Refused(
        "is neither github-action-benchmark's data.js nor a result of asv; "
        "for asv, give its results folder"
    )


def _row(
    where: str, build: str, name: str, params: Params, values: list[float], unit: str
) -> Imported:
    # Braces would read as labels wherever the metric is named.
    name = " ".join(name.split()).replace("{", "(").replace("}", ")")
    scale = parse_unit(unit)
    values = [scale.to_base(value) for value in values]
    try:
        check_names(build, name)
        if not name or not all(map(math.isfinite, values)):
            raise Refused("needs a name and a finite value")
    except Refused as fault:
        raise Refused(f"{where}: {fault}") from None
    return Imported(where, build, Selector(name), params, values, scale.base if unit else "", None)


def _action_rows(data: _ActionData) -> Iterator[Imported]:
    entries = [(suite, *each) for suite, every in data.entries.items() for each in enumerate(every)]
    for suite, number, entry in sorted(entries, key=lambda each: each[2].date):
        params: Params = {} if suite == _DEFAULT_SUITE else {"suite": suite}
        for bench in entry.benches:
            where = f"entries.{suite}.{number}, {bench.name}"
            # For Go, the rest of the benchmark's line follows the unit.
            unit = bench.unit.partition("\t")[0].strip()
            row = _row(where, entry.commit.id, bench.name, params, [bench.value], unit)
            yield row._replace(better=_DIRECTIONS.get(entry.tool) or usual_direction(row.unit))


def _asv_rows(folder: _AsvFolder, as_suite: bool) -> Iterator[Imported]:
    # A suite's series name no machine or environment, but the results of several must stay apart.
    varies = {
        "machine": len({file.params.get("machine") for file in folder.files.values()}) > 1,
        "env": len({file.env_name for file in folder.files.values()}) > 1,
    }
    for path, file in sorted(folder.files.items(), key=lambda each: each[1].date or 0):
        about = {"machine": file.params.get("machine"), "env": file.env_name}
        place: Params = {
            key: value for key, value in about.items() if value and (varies[key] or not as_suite)
        }
        machine = _asv_machine(file.params)
        for name, stored in file.results.items():
            where, benchmark = f"{path}, {name}", folder.benchmarks.get(name)
            kind = name.rpartition(".")[2].partition("_")[0]
            unit = benchmark.unit if benchmark else _ASV_UNITS.get(kind, "")
            unit = "" if unit == "unit" else unit  # asv's word for none
            for values, cells in _asv_cases(where, stored, file.result_columns):
                if as_suite:
                    metric = _ASV_METRICS.get(
                        benchmark.type if benchmark else ""
                    ) or _ASV_METRICS.get(kind, "track")
                    whole = f"{name}({', '.join(cells)})" if cells else name
                    params: Params = {BENCHMARK: " ".join(whole.split())}
                else:
                    metric, params = name, _asv_parameters(benchmark, cells)
                row = _row(where, file.commit_hash, metric, place | params, values, unit)
                yield row._replace(machine=machine)


def _asv_parameters(benchmark: _AsvBenchmark | None, cells: list[str]) -> Params:
    names = benchmark.param_names if benchmark else []
    if len(names) != len(cells):
        names = [f"param{at + 1}" for at in range(len(cells))]
    # asv keeps each parameter as Python would print it.
    plain = (re.sub(r"""^(['"])(.*)\1$""", r"\2", cell) for cell in cells)
    return dict(zip(names, plain, strict=True))


def _asv_machine(params: Mapping[str, str | None]) -> Machine | None:
    cpu, cores, kernel = (params.get(key) or "" for key in ("cpu", "num_cpu", "os"))
    count = int(cores) if re.fullmatch(r"[0-9]{1,6}", cores) else None
    return Machine(cpu, count, kernel) if cpu else None


def _asv_cases(
    where: str, stored: object, columns: list[str] | None
) -> Iterator[tuple[list[float], list[str]]]:
    """Yield the values of each combination of parameters that did not fail and was not skipped."""
    if columns and isinstance(stored, list):
        stored = dict(zip(columns, stored, strict=False))
    try:
        found = _AsvResult.model_validate(
            stored if isinstance(stored, dict) else {"result": stored}
        )
    except ValidationError as error:
        raise Refused(f"{where}: {_fault(error)}") from None
    if found.result is None:
        return
    results, axes = (
        found.result if isinstance(found.result, list) else [found.result],
        found.params or [],
    )
    if len(results) != math.prod(map(len, axes)):
        raise Refused(f"{where}: its {len(results)} results do not match its parameters")
    samples = itertools.chain(found.samples or [], itertools.repeat(None))
    for result, own, cells in zip(results, samples, itertools.product(*axes), strict=False):
        if result is not None and not math.isnan(result):
            yield own or [result], list(cells)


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
