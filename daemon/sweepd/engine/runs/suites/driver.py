"""Puts the commands together that start a suite's driver."""

import dataclasses
import os
import shlex
import sys
from collections.abc import Mapping

from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.base.values import Json
from sweepd.model.sweep.cache_key import fingerprint
from sweepd.model.sweep.keys import Suite
from sweepd.model.sweep.suite import LIST_FILE
from sweepd.plugin import Batch
from sweepd.plugin._harness import driver_argv

RESULTS, ITEM_FILES = "results", "items"
"""What the driver leaves in `$SWEEPD_OUT`: a line for each item, and a folder for some."""


_SHOW_RESULT = """\
import json, sys
result = json.load(sys.stdin)
lines = [result.get("log", "").rstrip()]
lines += ["{name}: {value:.6g} {unit}".format(**each) for each in result.get("metrics", ())]
if result["status"] != "ok":
    lines.append("{}: {}".format(result["status"].replace("_", " "), result.get("reason", "")))
print(*filter(None, lines), sep="\\n")
sys.exit(result["status"] in ("failed", "timed_out"))
"""


def local_python() -> str:
    """The daemon's own interpreter, without the virtualenv or the shim that a sandbox may hide."""
    return os.path.realpath(sys.executable)


def remote_python(python: str) -> str:
    """The project's interpreter is known to be there and new enough, unless it is in a build."""
    return "python3" if "/" in python and not python.startswith("/") else python


def driver_command(request: Json, python: str) -> list[str]:
    harness = installed_plugins().harnesses.get(request["suite"]["harness"])
    return driver_argv(harness, request, python)


def driver_digest(suite: Suite) -> str:
    """A digest of all that decides how a build's benchmarks are listed and measured."""
    return fingerprint(driver_command({"suite": suite.model_dump()}, ""))


def one_benchmark(suite: Suite, name: str, folder: str, built: str, python: str) -> str:
    """Shell text that measures one benchmark of one build, and prints what came of it."""
    item = {"position": 0, "benchmark": name, "repetition": 0, "env": {}}
    request = {
        "mode": "measure",
        "suite": suite.model_dump(),
        "builds": {"own": {"folder": folder, "built": built}},
        "head": "own",
        "timeout": None,
        "groups": [[item | {"build": "own", "head": "own"}]],
    }
    results = f'"$SWEEPD_OUT/{RESULTS}"'
    measure = shlex.join(driver_command(request, python))
    show = shlex.join([python, "-ISc", _SHOW_RESULT])
    return f"rm -f {results} && {measure} && {show} <{results}"


def with_listing(batch: Batch, suite: Suite, env: Mapping[str, str]) -> Batch:
    """A build that ends by listing its benchmarks, so that the list is kept with it.

    `env` has the variables that the listing needs besides the build's.
    """
    task = batch.tasks[0]
    python, own = local_python(), {"folder": str(task.workdir), "built": task.env["SWEEPD_BUILT"]}
    if task.checkouts:
        python, own = remote_python(suite.python), {"folder": ".", "built": "../built"}
    request = {
        "mode": "list",
        "suite": suite.model_dump(),
        "builds": {"own": own},
        "head": None,
        "timeout": None,
    }
    assignments = [f"{name}={value}" for name, value in env.items()]
    lines = [
        # The subshell keeps the script's `cd`, `exit` and `export` from reaching the listing.
        f"(:; {batch.shape.script}\n)",
        shlex.join(["env", *assignments, *driver_command(request, python)]),
        f'mv "$SWEEPD_OUT/benchmarks" "$SWEEPD_BUILT/{LIST_FILE}"',
    ]
    shape = dataclasses.replace(batch.shape, script="\n".join([*lines, ""]))
    return dataclasses.replace(batch, shape=shape)
