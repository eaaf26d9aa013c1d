"""Routes for operators: watched sweeps, retention and backup."""

import base64
import hashlib

from starlette.responses import Response, StreamingResponse

from sweepd import api
from sweepd.engine.history.tracker import wait_until_current
from sweepd.engine.upkeep.backup import Backup
from sweepd.engine.upkeep.forgetting import forget
from sweepd.engine.upkeep.retention import collect_garbage
from sweepd.engine.watch.sweeps_dir import SweepsDir
from sweepd.engine.watch.triggers import Armed, Triggers
from sweepd.model.base.errors import Conflict
from sweepd.model.base.tables import Table
from sweepd.model.base.values import Json
from sweepd.model.config.keys import RetentionLimits
from sweepd.web.endpoints import API, Call, Endpoint

SQLITE = "application/vnd.sqlite3"


class Collection(RetentionLimits):
    """A limit that is left out is the config's."""

    dry_run: bool = False
    """Only count what would be deleted."""


class Forgetting(Table):
    dry_run: bool = False
    """Only count what would be deleted."""


class BackupRequest(Table):
    files: bool = False
    """Include the logs and outputs that are in storage."""


def list_sweeps(call: Call) -> list[api.WatchedSweep]:
    """The files in sweeps_dir, with their errors and triggers."""
    folder = call.engine.reconciler(SweepsDir)
    folder.catch_up()
    if folder.error:
        raise Conflict(folder.error)
    return watched_sweeps(call)


def watched_sweeps(call: Call) -> list[api.WatchedSweep]:
    triggers: dict[str | None, list[api.Trigger]] = {}
    for key, armed in call.engine.reconciler(Triggers).armed.items():
        triggers.setdefault(key.sweep, []).append(_trigger_view(armed))
    return [
        {
            "name": entry.name,
            "file": entry.path,
            "error": entry.error or None,
            "triggers": triggers.get(entry.name, []),
        }
        for entry in call.engine.reconciler(SweepsDir).entries
    ]


def _trigger_view(armed: Armed) -> api.Trigger:
    return {
        "type": armed.key.type,
        "next_poll": armed.again_at.isoformat() if armed.again_at else None,
        "error": armed.error or None,
    }


def gc(call: Call) -> Json:
    """Delete the files and runs that are beyond the limits, and compact mirrors. History stays."""
    asked = call.body(Collection)
    given = asked.model_dump(exclude_unset=True, exclude={"dry_run"})
    limits = call.services.settings.config.retention.model_copy(update=given)
    return collect_garbage(call.engine, limits, dry_run=asked.dry_run) | {
        "limits": limits.model_dump(include={*RetentionLimits.model_fields})
    }


def forget_sweep(call: Call) -> api.Forgotten:
    """Delete a sweep's runs, files, cache, history and gauges."""
    dry_run = call.body(Forgetting).dry_run
    wait_until_current(call.engine)
    return forget(call.engine, call.path("name"), dry_run=dry_run)


def backup(call: Call) -> Response:
    """A consistent copy of the database, checked first; with `files`, a tar archive."""
    asked = call.body(BackupRequest)
    made = Backup(call.engine)
    if asked.files:
        return StreamingResponse(made.archive(), media_type="application/x-tar")
    with made.copy.open("rb") as file:
        digest = base64.b64encode(hashlib.file_digest(file, "sha256").digest()).decode()
    headers = {
        "Content-Length": str(made.copy.stat().st_size),
        "Repr-Digest": f"sha-256=:{digest}:",
    }
    return StreamingResponse(made.database(), headers=headers, media_type=SQLITE)


ENDPOINTS = [
    Endpoint("GET", f"{API}/sweeps", list_sweeps, reply=list[api.WatchedSweep]),
    Endpoint("POST", f"{API}/gc", gc, body=Collection, reply=api.Collected),
    Endpoint(
        "POST", f"{API}/sweeps/{{name}}/forget", forget_sweep, Forgetting, reply=api.Forgotten
    ),
    # A POST, because the copy holds the key behind progress tokens: reading rights must not do.
    Endpoint("POST", f"{API}/backup", backup, body=BackupRequest, media_type=SQLITE),
]
