"""The API's routes for reproducing one item by hand."""

import dataclasses
import json

from starlette.responses import Response

from sweepd import api
from sweepd.engine.runs.folders import run_folder
from sweepd.engine.runs.shell import ShellFolder, whole_script
from sweepd.model.base.builds import WORKTREE, BuildLabel
from sweepd.model.base.errors import Conflict, Refused
from sweepd.model.base.tables import Table
from sweepd.model.run.definition import Definition, ShellItem
from sweepd.model.run.options import Options
from sweepd.model.run.plan import index_of, plan_stages
from sweepd.store import items, runs
from sweepd.web.endpoints import API, Call, Endpoint
from sweepd.web.guard import FROM_SOCKET
from sweepd.web.runs import STAGE, admit_run, item_id


class ShellRequest(Table):
    rebuild: bool = False
    """Run `steps.build` in the shell's own folder, instead of copying the kept build."""


def _chosen(call: Call) -> tuple[Definition, Definition, ShellItem]:
    """The definition of the run, that of the item's stage, and the item."""
    run = call.run()
    whole, row = runs.definition(call.db, run), items.get(call.db, run, item_id(call))
    if row["stage"] in whole.sweep.services:
        raise Refused(f"{row['stage']} is a service, and a shell reproduces only an item")
    definition = plan_stages(whole)[row["stage"]].definition
    if not definition.sweep.has_program:
        raise Refused(f"run {run} has no `command` or `script`, so there is nothing to reproduce")
    own = call.services.backends.get(definition.executor)
    return (
        whole,
        definition,
        ShellItem(
            run=run,
            stage=row["stage"],
            index=index_of(row["idx"]),
            repetition=row["repetition"],
            build=row["build"],
            params=json.loads(row["params"]),
            ran_on="" if own and own.type.name == "local" else definition.executor,
        ),
    )


def _refuse_other_hosts(call: Call) -> None:
    if not call.request.scope.get(FROM_SOCKET):
        raise Refused(
            "a shell opens in a folder on the daemon's host, so it cannot be had over --url; "
            "run this command there, or add --print for a script that reproduces the item"
        )


def item_script(call: Call) -> api.Script:
    """A shell script that reproduces the item with no daemon."""
    _, definition, item = _chosen(call)
    build = BuildLabel.of(item.build or "", runs.view(runs.get(call.db, item.run)))
    if definition.is_worktree and build.name == WORKTREE:
        raise Refused(
            f"item {item.index} ran uncommitted edits, which only the daemon has kept, so no "
            "script can clone them; leave out --print, or commit them and run that"
        )
    return {"script": whole_script(definition, item)}


def open_shell(call: Call) -> Response:
    """Start a run that makes the item's folder anew, and is `running` once that is ready."""
    _refuse_other_hosts(call)
    whole, definition, item = _chosen(call)
    if definition.is_sandboxed:
        raise Refused(
            f"run {item.run} was sandboxed, and a shell would run its code outside the sandbox; "
            "add --print for a script that reproduces the item"
        )
    executor = "local" if item.ran_on else definition.executor
    was, rebuild = whole.options, call.body(ShellRequest).rebuild
    options = Options(
        build=item.build, executor=executor, set=was.set, env=was.env, rebuild=rebuild
    )
    shell = dataclasses.replace(whole, options=options, commits=[], retry_of=None, shell=item)
    return admit_run(call, shell, f"shell for item {item.index} of run {item.run}")


def show_shell(call: Call) -> api.Shell:
    """Where a shell that is ready starts, and with what environment."""
    _refuse_other_hosts(call)
    row = runs.get(call.db, call.run())
    run, definition = row["id"], runs.definition(call.db, row["id"])
    if not definition.shell or row["phase"] != "running":
        raise Conflict(f"run {run} is not an open shell")
    root = run_folder(call.services.state_dir, runs.label(row))
    own = plan_stages(definition)[definition.shell.stage].definition
    return ShellFolder(own, definition.shell, run, root).view(call.services.state_dir)


_RUN = f"{API}/runs/{{id}}"

# Both replies hold the sweep's text, which no route for readers gives out.
ENDPOINTS = [
    Endpoint(
        "GET",
        f"{_RUN}/items/{{index}}/script",
        item_script,
        query=STAGE,
        access="submit",
        reply=api.Script,
    ),
    Endpoint(
        "POST", f"{_RUN}/items/{{index}}/shell", open_shell, ShellRequest, STAGE, reply=api.Run
    ),
    Endpoint("GET", f"{_RUN}/shell", show_shell, access="submit", reply=api.Shell),
]
