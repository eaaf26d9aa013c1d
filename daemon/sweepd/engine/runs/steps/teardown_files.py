"""What `teardown` is shown: `$SWEEPD_RESULTS` and `$SWEEPD_OUTPUTS`."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from sweepd.analysis.results import MAX_POINTS
from sweepd.engine.queries.results import encoded_results
from sweepd.engine.services.context import Services
from sweepd.engine.services.folders import remove_tree
from sweepd.model.base.errors import SweepdError
from sweepd.model.base.values import Json
from sweepd.store import files, items, runs


def write_teardown_files(services: Services, run: int, folder: Path, ending: Json) -> str:
    """Clean-up must run, so what cannot be had is left out and said, never waited for.

    Returns why outputs are missing, if any are.
    """
    db, missing = services.reader(), ""
    remove_tree(folder / "outputs")
    (folder / "outputs").mkdir(parents=True)
    shown: Json = {"run": runs.view(runs.get(db, run)) | ending, "errors": []}
    figures: Iterator[bytes] = iter([b"{}"])
    try:
        figures = encoded_results(db, run, MAX_POINTS)
    except SweepdError as error:
        shown["errors"].append(str(error))
    try:
        _write_outputs(services, run, folder / "outputs")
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


def _write_outputs(services: Services, run: int, folder: Path) -> None:
    for index, file in files.outputs_of_run(services.reader(), run):
        target = folder / str(index) / file.name.removeprefix(files.OUTPUTS)
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as copy:
            copy.writelines(services.blobs.read(file))
        target.chmod(0o755 if file.executable else 0o644)
