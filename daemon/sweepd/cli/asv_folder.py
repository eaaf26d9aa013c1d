"""Packs asv's results into one document for `import`, since the daemon may not see the folder."""

import json
from pathlib import Path

from sweepd.model.base.errors import Refused
from sweepd.model.base.files import MAX_DATA_BYTES, read_file, read_text
from sweepd.model.base.values import Json

_BENCHMARKS, _MACHINE = "benchmarks.json", "machine.json"
_DESCRIPTION = ("type", "unit", "param_names", "version")
_COLUMNS = ("result", "params", "samples", "version")


def pack_asv_results(given: Path) -> str | None:
    """Pack a project, its results folder, one machine's folder, or one file in such a folder.

    Return None for any other file.
    """
    whole = given.resolve()
    if not given.is_dir():
        root = whole.parent.parent
        is_result = whole.suffix == ".json" and (whole.parent / _MACHINE).is_file()
        return _packed(root, [whole]) if is_result and (root / _BENCHMARKS).is_file() else None
    for root in (given, given / "results", given / ".asv/results"):
        if (root / _BENCHMARKS).is_file():
            return _packed(root, sorted(root.glob("*/*.json")))
    if (whole.parent / _BENCHMARKS).is_file():
        return _packed(whole.parent, sorted(whole.glob("*.json")))
    raise Refused(f"{given}: has no {_BENCHMARKS}; give asv's results folder, or a file")


def _packed(root: Path, paths: list[Path]) -> str:
    files, size = [], 0
    for path in paths:
        if path.name not in (_MACHINE, _BENCHMARKS):
            found = _read(path)
            results = _trimmed(found) if isinstance(found, dict) else found
            name = json.dumps(str(path.relative_to(root)))
            files.append(f"{name}:{json.dumps(results, separators=(',', ':'))}")
            size += len(files[-1])
        if size > MAX_DATA_BYTES:
            raise Refused(
                f"{root}: its results are larger than the limit of {MAX_DATA_BYTES // 2**20} "
                "MiB; import one machine's folder at a time"
            )
    if isinstance(described := _read(root / _BENCHMARKS), str):
        raise Refused(f"{root / _BENCHMARKS}: {described}; nothing was imported")
    benchmarks = {
        name: {key: each[key] for key in _DESCRIPTION if key in each}
        for name, each in described.items()
        if isinstance(each, dict)
    }
    return f'{{"benchmarks":{json.dumps(benchmarks)},"files":{{{",".join(files)}}}}}'


def _read(path: Path) -> Json | str:
    """Return a file's content, or why it has none. asv too passes over a damaged result."""
    try:
        data = json.loads(read_text(path, MAX_DATA_BYTES, read_file))
    except (ValueError, RecursionError) as error:
        return f"is not valid JSON: {error}"
    except Refused as error:
        return str(error).removeprefix(f"{path}: ")
    return data if isinstance(data, dict) else "is not a file of asv's"


def _trimmed(file: Json) -> Json:
    """Return a results file without its profiles and statistics, which are most of its bulk."""
    columns, results = file.get("result_columns"), file.get("results")
    file.pop("profiles", None)
    if not isinstance(columns, list) or not isinstance(results, dict):
        return file
    for name, row in results.items():
        if isinstance(row, list):
            cells = zip(columns, row, strict=False)
            results[name] = {column: cell for column, cell in cells if column in _COLUMNS}
    return file
