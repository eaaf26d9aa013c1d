"""Routes for operators: watched sweeps, retention and backup."""

import base64
import hashlib

from starlette.responses import Response, StreamingResponse

from sweepd import api
from sweepd.engine.upkeep.backup import Backup
from sweepd.engine.upkeep.retention import collect_garbage
from sweepd.engine.watch.sweeps_dir import SweepsDir
from sweepd.engine.watch.triggers import Armed, Triggers
from sweepd.model.base.errors import Conflict
from sweepd.model.base.tables import Table
from sweepd.model.base.values import Json
from sweepd.model.config.retention import RetentionLimits
from sweepd.web.endpoints import API, Call, Endpoint

SQLITE = "application/vnd.sqlite3"


class Collection(RetentionLimits):
    """A limit that is left out is the config's."""

    dry_run: bool = False
    """Only count what would be deleted."""


class BackupRequest(Table):
    files: bool = False
    """Include the logs and outputs that are in storage."""


def list_sweeps(call: Call) -> list[Json]:
    """The files in sweeps_dir, with their errors and triggers."""
    folder = call.engine.duty(SweepsDir)
    folder.catch_up()
    if folder.error:
        raise Conflict(folder.error)
    triggers: dict[str | None, list[Json]] = {}
    for key, armed in call.engine.duty(Triggers).armed.items():
        triggers.setdefault(key.sweep, []).append(_trigger_view(armed))
    return [
        {
            "name": entry.name,
            "file": entry.path,
            "error": entry.error or None,
            "triggers": triggers.get(entry.name, []),
        }
        for entry in folder.entries
    ]


def _trigger_view(armed: Armed) -> Json:
    return {
        "type": armed.key.type,
        "next_poll": armed.again_at and armed.again_at.isoformat(),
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
    # A POST, because the copy holds the key behind progress tokens: reading rights must not do.
    Endpoint("POST", f"{API}/backup", backup, body=BackupRequest, media_type=SQLITE),
]
