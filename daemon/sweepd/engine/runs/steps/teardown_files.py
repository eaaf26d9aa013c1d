"""What `teardown` is shown: `$SWEEPD_RESULTS`, `$SWEEPD_OUTPUTS` and `$SWEEPD_SUCCEEDED`."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from sweepd.analysis.results import MAX_POINTS
from sweepd.engine.queries.results import encoded_results
from sweepd.engine.services.context import Services
from sweepd.engine.services.folders import remove_tree
from sweepd.model.base.errors import SweepdError
from sweepd.model.base.values import Json
from sweepd.store import files, items, runs
from sweepd.store.database import Database


def write_teardown_files(services: Services, run: int, folder: Path, ending: Json) -> str:
    """Clean-up must run, so what cannot be had is left out and said, never waited for.

    Returns why outputs are missing, if any are.
    """
    db, missing = services.reader(), ""
    for name in ("outputs", "succeeded"):
        remove_tree(folder / name)
        (folder / name).mkdir(parents=True)
    shown: Json = {"run": runs.view(runs.get(db, run)) | ending, "errors": []}
    figures: Iterator[bytes] = iter([b"{}"])
    try:
        figures = encoded_results(db, run, MAX_POINTS)
    except SweepdError as error:
        shown["errors"].append(str(error))
    try:
        shown["not_succeeded"] = _write_outputs(services, run, folder)
    except (SweepdError, OSError) as error:
        shown["errors"].append(str(error))
        missing = f"teardown did not get every output: {error}"
    with (folder / "results.json").open("wb") as file:
        file.writelines(figures)
        file.seek(-1, os.SEEK_CUR)  # the object goes on
        file.write(b", " * (file.tell() > 1) + json.dumps(shown)[1:-1].encode() + b', "outputs": [')
        outputs = enumerate(items.outputs(db, run))
        file.writelines(f"{',' * bool(n)}{text}".encode() for n, text in outputs)
        file.write(b"]}\n")
    return missing


def _write_outputs(services: Services, run: int, folder: Path) -> list[int]:
    """Returns the items that left files, but did not succeed."""
    doubtful: dict[int, None] = {}
    for index, phase, file in files.outputs_of_run(services.reader(), run):
        path = Path(str(index), file.name.removeprefix(files.OUTPUTS))
        target, twin = folder / "outputs" / path, folder / "succeeded" / path
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as copy:
            copy.writelines(services.blobs.read(file))
        target.chmod(0o755 if file.executable else 0o644)
        if phase != "succeeded":
            doubtful[index] = None
            continue
        twin.parent.mkdir(parents=True, exist_ok=True)
        try:
            twin.hardlink_to(target)
        except OSError:
            shutil.copy(target, twin)
    return list(doubtful)


def doubtful_outputs(db: Database, run: int, teardown: str) -> Iterator[str]:
    """A warning, if it may have taken files that were cut off for whole ones."""
    if "SWEEPD_OUTPUTS" in teardown and "SWEEPD_SUCCEEDED" not in teardown:
        found = (files.outputs_of_run(db, run, phase=phase) for phase in ("failed", "cancelled"))
        if count := sum(1 for each in found for _ in each):
            yield (
                f"{count} of the files in teardown's $SWEEPD_OUTPUTS may be cut off, as their "
                "items did not succeed; $SWEEPD_SUCCEEDED has only the others"
            )
