"""Packing a folder of asv's results into one document, since the daemon may not see the folder."""

import json
from pathlib import Path

from sweepd.model.base.errors import Refused
from sweepd.model.base.files import MAX_DATA_BYTES, read_file, read_text
from sweepd.model.base.values import Json

_BENCHMARKS, _MACHINE = "benchmarks.json", "machine.json"
_COLUMNS = ["result", "params", "samples"]


def pack_asv_folder(folder: Path) -> str:
    """It may be a project, its results folder, or one machine's folder in that."""
    places = [folder, folder / "results", folder / ".asv/results", folder.resolve().parent]
    root = next((place for place in places if (place / _BENCHMARKS).is_file()), None)
    if root is None:
        raise Refused(f"{folder}: has no {_BENCHMARKS}; give asv's results folder, or a file")
    paths = folder.resolve().glob("*.json") if root is places[-1] else root.glob("*/*.json")
    files, size = [], 0
    for path in sorted(paths):
        if path.name != _MACHINE:
            name = json.dumps(str(path.relative_to(root)))
            files.append(f"{name}:{json.dumps(_trimmed(_load(path)), separators=(',', ':'))}")
            size += len(files[-1])
        if size > MAX_DATA_BYTES:
            raise Refused(
                f"{folder}: its results are larger than the limit of {MAX_DATA_BYTES // 2**20} "
                "MiB; import one machine's folder at a time"
            )
    benchmarks = {
        name: {key: each[key] for key in ("unit", "param_names") if key in each}
        for name, each in _load(root / _BENCHMARKS).items()
        if isinstance(each, dict)
    }
    return f'{{"benchmarks":{json.dumps(benchmarks)},"files":{{{",".join(files)}}}}}'


def _load(path: Path) -> Json:
    try:
        data = json.loads(read_text(path, MAX_DATA_BYTES, read_file))
    except (ValueError, RecursionError) as error:
        raise Refused(f"{path}: is not valid JSON: {error}; nothing was imported") from None
    if not isinstance(data, dict):
        raise Refused(f"{path}: is not a file of asv's; nothing was imported")
    return data


def _trimmed(file: Json) -> Json:
    """Without profiles and statistics, which are most of its bulk. The daemon checks the rest."""
    columns, results = file.get("result_columns"), file.get("results")
    if not isinstance(columns, list) or not isinstance(results, dict):
        return file
    for name, row in results.items():
        if isinstance(row, list):
            cells = zip(columns, row, strict=False)
            results[name] = {column: cell for column, cell in cells if column in _COLUMNS}
    return file
