"""Reading the histories that asv and github-action-benchmark keep. A fault refuses them whole."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sweepd.model.base.errors import Refused
from sweepd.model.base.machine import Machine
from sweepd.model.base.units import parse_unit, usual_direction
from sweepd.model.base.values import Better, Params
from sweepd.model.history.imported import MOST_ROWS, Imported, check_names
from sweepd.model.metrics.rules import MetricRule, Selector

_START = re.compile(r"\s*(?:window\.BENCHMARK_DATA\s*=\s*)?(?=\{)")
_DEFAULT_SUITE = "Benchmark"
_DIRECTIONS: dict[str, Better] = {
    "customBiggerIsBetter": "higher",
    "customSmallerIsBetter": "lower",
}
_ASV_UNITS = {"time": "seconds", "timeraw": "seconds", "mem": "bytes", "peakmem": "bytes"}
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


def read_tool_history(text: str, file: str, rules: Mapping[str, MetricRule]) -> list[Imported]:
    """Oldest first."""
    try:
        # The script's name is blanked, so that a fault's line and column are the file's.
        start = text.index("{")
        data = json.loads(re.sub(r"\S", " ", text[:start]) + text[start:].rstrip().rstrip(";"))
        rows = list(itertools.islice(_rows(data, file), MOST_ROWS + 1))
    except ValidationError as error:
        raise Refused(f"{file}: {_fault(error)}; nothing was imported") from None
    except (ValueError, RecursionError) as error:
        raise Refused(f"{file}: is not valid JSON: {error}") from None
    except Refused as fault:
        raise Refused(f"{file}: {fault}; nothing was imported") from None
    if len(rows) > MOST_ROWS:
        raise Refused(f"{file}: has more than the limit of {MOST_ROWS:,} results; split it")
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


def _rows(data: dict[str, Any], file: str) -> Iterator[Imported]:
    if "entries" in data:
        return _action_rows(_ActionData.model_validate(data))
    if "commit_hash" in data:
        return _asv_rows(_AsvFolder(files={file: _AsvFile.model_validate(data)}))
    if "files" in data:
        return _asv_rows(_AsvFolder.model_validate(data))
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


def _asv_rows(folder: _AsvFolder) -> Iterator[Imported]:
    for path, file in sorted(folder.files.items(), key=lambda each: each[1].date or 0):
        about = {"machine": file.params.get("machine"), "env": file.env_name}
        place: Params = {key: value for key, value in about.items() if value}
        machine = _asv_machine(file.params)
        for name, stored in file.results.items():
            where, benchmark = f"{path}, {name}", folder.benchmarks.get(name)
            kind = name.rpartition(".")[2].partition("_")[0]
            unit = benchmark.unit if benchmark else _ASV_UNITS.get(kind, "")
            unit = "" if unit == "unit" else unit  # asv's word for none
            for values, cells in _asv_cases(where, stored, file.result_columns):
                names = benchmark.param_names if benchmark else []
                if len(names) != len(cells):
                    names = [f"param{at + 1}" for at in range(len(cells))]
                params = place | dict(zip(names, cells, strict=True))
                row = _row(where, file.commit_hash, name, params, values, unit)
                yield row._replace(machine=machine)


def _asv_machine(params: Mapping[str, str | None]) -> Machine | None:
    cpu, cores, kernel = (params.get(key) or "" for key in ("cpu", "num_cpu", "os"))
    count = int(cores) if re.fullmatch(r"[0-9]{1,6}", cores) else None
    return Machine(cpu, count, kernel) if cpu else None


def _asv_cases(
    where: str, stored: object, columns: list[str] | None
) -> Iterator[tuple[list[float], list[str]]]:
    """The values for each combination of parameters, but for those that failed or were skipped."""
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
            # asv keeps each parameter as Python would print it.
            yield own or [result], [re.sub(r"""^(['"])(.*)\1$""", r"\2", cell) for cell in cells]
