"""What `teardown` is shown: `$SWEEPD_RESULTS` and `$SWEEPD_OUTPUTS`."""

import json
import shutil
from pathlib import Path

from sweepd.engine.loop import Engine
from sweepd.engine.queries.results import results
from sweepd.engine.runs.state import LiveRun
from sweepd.model.base.errors import SweepdError
from sweepd.model.base.values import Json
from sweepd.store import files, items, runs


def write_teardown_files(engine: Engine, run: LiveRun, folder: Path, ending: Json) -> None:
    """Clean-up must run, so what cannot be had is left out and said, never waited for."""
    db = engine.services.reader()
    shutil.rmtree(folder / "outputs", ignore_errors=True)
    (folder / "outputs").mkdir(parents=True)
    shown: Json = {"run": runs.view(runs.get(db, run.id)) | ending, "errors": []}
    try:
        shown |= results(db, run.id)
    except SweepdError as error:
        shown["errors"].append(str(error))
    try:
        _write_outputs(engine, run.id, folder / "outputs")
    except (SweepdError, OSError) as error:
        shown["errors"].append(str(error))
        run.lacks_outputs = f"teardown did not get every output: {error}"
    with (folder / "results.json").open("w") as file:
        file.write(json.dumps(shown)[:-1] + ', "outputs": [')
        file.writelines(
            f"{',' * bool(n)}{text}" for n, text in enumerate(items.outputs(db, run.id))
        )
        file.write("]}\n")


def _write_outputs(engine: Engine, run: int, folder: Path) -> None:
    for index, file in files.outputs_of_run(engine.services.reader(), run):
        target = folder / str(index) / file.name.removeprefix(files.OUTPUTS)
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as copy:
            copy.writelines(engine.services.blobs.read(file))
        target.chmod(0o755 if file.executable else 0o644)
