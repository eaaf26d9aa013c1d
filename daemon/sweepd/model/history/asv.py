"""Reads the results that asv keeps, and leaves out those that asv's own graphs leave out."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import Field, ValidationError

from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Machine, Params
from sweepd.model.history.rows import Foreign, Imported, Name, Text, fault_of, tool_row
from sweepd.model.sweep.suite import BENCHMARK, TIME

_UNITS = {"time": "seconds", "timeraw": "seconds", "mem": "bytes", "peakmem": "bytes"}
_METRICS = {
    **dict.fromkeys(("time", "timeraw"), TIME),
    **dict.fromkeys(("mem", "memory"), "size"),
    **dict.fromkeys(("peakmem", "peakmemory"), "peak_rss"),
}
"""The metric of a suite's benchmark, by the prefix of its name or by its `type`."""


class _Benchmark(Foreign):
    type: Text | None = None
    unit: Text | None = None
    param_names: list[Text] | None = None
    version: Text | None = None


class _Result(Foreign):
    result: Any = None
    params: list[list[Text]] | None = None
    samples: list[Any] | None = None
    version: Text | None = None
    """A digest of the benchmark's code, unless its author set one."""


class _File(Foreign):
    commit_hash: Name
    date: float | None = None
    env_name: Text | None = None
    python: Text | None = None
    requirements: dict[Text, Text | None] | None = None
    env_vars: dict[Text, Text | None] | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    result_columns: list[str] | None = None
    results: dict[Name, Any]
    benchmark_version: dict[str, Text | None] = Field(default_factory=dict)
    """Where the first format keeps each result's version."""

    def about(self, key: str) -> str:
        return str(self.params.get(key) or "")


class _Folder(Foreign):
    """What `sweepd import` makes of a folder. A file that it could not read is the reason why."""

    benchmarks: dict[str, _Benchmark] = Field(default_factory=dict)
    files: dict[Text, Any]


def asv_rows(data: object, as_suite: bool, left_out: list[str]) -> Iterator[Imported]:
    """Yield the rows, oldest first. With `as_suite` they get the names that a `[suite]` gives."""
    folder = _Folder.model_validate(data)
    files = _readable(folder.files, left_out)
    places = _places(files, as_suite)
    # The newest come first, so that a benchmark that is no longer listed keeps its last version.
    versions = {name: each.version for name, each in folder.benchmarks.items() if each.version}
    edited: Counter[str] = Counter()
    by_file: list[list[Imported]] = []
    for path, file in reversed(files.items()):
        by_file.append([])
        for name, stored in file.results.items():
            try:
                result = _result(stored, file.result_columns)
                version = result.version or file.benchmark_version.get(name)
                rows = list(_rows(path, file, name, result, folder.benchmarks.get(name), as_suite))
            except (ValidationError, Refused) as error:
                left_out.append(f"{path}, {name}: {fault_of(error)}")
                continue
            if version and rows and versions.setdefault(name, version) != version:
                edited[name] += len(rows)
                rows = [row._replace(values=()) for row in rows]
            by_file[-1] += [row._replace(params=_beside(places[path], row.params)) for row in rows]
    left_out += [
        f"{name}: {count} results are of another version of the benchmark"
        for name, count in edited.items()
    ]
    return itertools.chain.from_iterable(reversed(by_file))


def _readable(files: Mapping[str, Any], left_out: list[str]) -> dict[str, _File]:
    readable = {}
    for path, stored in files.items():
        try:
            readable[path] = _File.model_validate(stored)
        except ValidationError as error:
            left_out.append(f"{path}: {stored if isinstance(stored, str) else fault_of(error)}")
    return dict(sorted(readable.items(), key=lambda each: each[1].date or 0))


def _places(files: Mapping[str, _File], as_suite: bool) -> dict[str, Params]:
    """Return, for each file, the parameters that name its machine and its environment."""
    groups: defaultdict[tuple[str, str], dict[str, dict[str, str | None]]] = defaultdict(dict)
    for path, file in files.items():
        machine = file.about("machine") or path.rpartition("/")[0]
        groups[machine, file.env_name or ""][path] = {
            "python": file.python,
            **{name: version or "any" for name, version in (file.requirements or {}).items()},
            **{f"env-{name}": value for name, value in (file.env_vars or {}).items()},
        }
    # A suite's series name no machine or environment, but the results of several must stay apart.
    is_named = [not as_suite or len(set(names)) > 1 for names in zip(*groups, strict=True)]
    places: dict[str, Params] = {}
    for group, contents in groups.items():
        named = itertools.compress(zip(("machine", "env"), group, strict=True), is_named)
        place: Params = {key: value for key, value in named if value}
        # Older files have no name for their environment, and an `existing` one can change.
        keys = dict.fromkeys(key for each in contents.values() for key in each)
        varying = [key for key in keys if len({each.get(key) for each in contents.values()}) > 1]
        for path, own in contents.items():
            places[path] = _beside(place, {key: text for key in varying if (text := own.get(key))})
    return places


def _beside(place: Params, own: Params) -> Params:
    return place | {f"{name}_" if name in place else name: value for name, value in own.items()}


def _result(stored: object, columns: list[str] | None) -> _Result:
    if columns and isinstance(stored, list):
        stored = dict(zip(columns, stored, strict=False))
    return _Result.model_validate(stored if isinstance(stored, dict) else {"result": stored})


def _rows(
    path: str, file: _File, name: str, result: _Result, benchmark: _Benchmark | None, as_suite: bool
) -> Iterator[Imported]:
    benchmark, kind = benchmark or _Benchmark(), name.rpartition(".")[2].partition("_")[0]
    unit = benchmark.unit or _UNITS.get(kind, "")
    unit = "" if unit == "unit" else unit  # asv's word for none
    axes = [_labels(axis) for axis in result.params or []]
    names = benchmark.param_names or []
    if not len(axes) == len(names) == len(set(filter(None, names))):
        names = [f"param{at + 1}" for at in range(len(axes))]
    machine, metric = _machine(file), name
    if as_suite:
        metric = _METRICS.get(benchmark.type or "") or _METRICS.get(kind, "track")
    for values, cells in _cases(result, axes if as_suite else list(map(_unquoted, axes))):
        params: Params = dict(zip(names, cells, strict=True))
        if as_suite:
            params = {BENCHMARK: f"{name}({', '.join(cells)})" if cells else name}
        row = tool_row(f"{path}, {name}", file.commit_hash, metric, params, values, unit)
        yield row._replace(machine=machine)


def _labels(axis: Sequence[str]) -> list[str]:
    """Drop each value's address, and number those that then look alike, as asv has come to do."""
    texts = [re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(text.split())) for text in axis]
    counts, numbers = Counter(texts), defaultdict[str, Iterator[int]](itertools.count)
    return [f"{text} ({next(numbers[text])})" if counts[text] > 1 else text for text in texts]


def _unquoted(axis: Sequence[str]) -> list[str]:
    """Take Python's quotes off each string, unless they are all that tells it from a number."""
    plain = [re.sub(r"""^(['"])(.*)\1$""", r"\2", text) for text in axis]
    counts = Counter(plain)
    return [short if counts[short] == 1 else text for short, text in zip(plain, axis, strict=True)]


def _cases(
    found: _Result, axes: Sequence[Sequence[str]]
) -> Iterator[tuple[list[float], tuple[str, ...]]]:
    """Yield the values of each combination of parameters that did not fail and was not skipped."""
    results = found.result if isinstance(found.result, list) else [found.result]
    if any(map(_is_figure, results)) and len(results) != math.prod(map(len, axes)):
        raise Refused(f"its {len(results)} results do not match its parameters")
    samples = itertools.chain(found.samples or [], itertools.repeat(None))
    for result, own, cells in zip(results, samples, itertools.product(*axes), strict=False):
        if _is_figure(result):
            yield list(filter(_is_figure, own if isinstance(own, list) else [])) or [result], cells


def _is_figure(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300


def _machine(file: _File) -> Machine | None:
    cpu, cores, kernel = map(file.about, ("cpu", "num_cpu", "os"))
    count = int(cores) if re.fullmatch(r"[0-9]{1,6}", cores) else None
    return Machine(cpu, count, kernel) if cpu else None
