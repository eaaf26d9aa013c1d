"""Routes about the daemon itself."""

import os
from collections import Counter

from sweepd import api, version
from sweepd.engine.reports.outbox import Outbox
from sweepd.engine.runs.uploads import Uploads
from sweepd.engine.services.plugins import installed_plugins
from sweepd.engine.services.settings import load_settings
from sweepd.engine.watch.sweeps_dir import SweepsDir
from sweepd.model.base.errors import Refused, TryLater
from sweepd.model.base.values import Json
from sweepd.model.config.places import ConfigFile, find_config
from sweepd.store import batches, runs, summaries
from sweepd.web.endpoints import API, Call, Endpoint
from sweepd.web.maintenance import watched_sweeps

MAX_RUNS_IN_STATUS = 100


def health(call: Call) -> Json:
    """200 while the daemon can do its job, and 503 with the reasons when it cannot."""
    if problems := call.engine.health_problems():
        raise TryLater("; ".join(problems))
    return {"status": "ok"}


def describe_daemon(call: Call) -> api.Daemon:
    """The daemon's version and config, and its executors' health."""
    engine, file = call.engine, call.services.settings.file
    return {
        "version": version.VERSION,
        "pid": os.getpid(),
        "autostarted": not engine.fires_triggers,
        "config": str(file.path) if file.path else None,
        "config_digest": file.digest,
        "config_error": engine.config_error,
        "config_file_error": _config_file_error(file),
        "paused": engine.paused,
        "executors": [
            {"name": name, "type": backend.type.name, "error": backend.describe_faults()}
            for name, backend in engine.services.backends.items()
        ],
    }


def show_status(call: Call) -> api.Status:
    """The daemon, its executors, storage and watched sweeps, and the runs under way."""
    engine, db, daemon = call.engine, call.db, describe_daemon(call)
    folder, upload_error = engine.reconciler(SweepsDir), engine.reconciler(Uploads).error
    folder.catch_up()
    under_way, left_over = [runs.view(row) for row in runs.under_way(db)], batches.left_over(db)
    running, queued = Counter[str | None](), Counter[str | None]()
    for stage in (stage for run in under_way for stage in run["stages"]):
        running[stage["executor"]] += stage["counts"]["running"]
        queued[stage["executor"]] += stage["counts"]["queued"]
    unsent = engine.reconciler(Outbox).workers.failures.copy()
    file_error = daemon["config_file_error"]
    problems = [
        *engine.health_problems(),
        daemon["paused"],
        daemon["config_error"] and f"the config was not reloaded: {daemon['config_error']}",
        "" if file_error == daemon["config_error"] else file_error,
        folder.error,
        upload_error and f"storage: {upload_error}",
        *(f"{key}: {failure.message}" for key, failure in unsent.items()),
        # A failed call takes the place of the hosts' faults in its executor's `error`.
        *(
            f"executor {name}: {fault}"
            for name, backend in engine.services.backends.items()
            for fault in backend.host_faults().values()
            if backend.error and fault not in backend.error
        ),
    ]
    return {
        "daemon": daemon,
        "problems": list(dict.fromkeys(filter(None, problems))),
        "executors": [
            {
                **each,
                "running": running[each["name"]],
                "queued": queued[each["name"]],
                "left_over": left_over.get(each["name"], 0),
            }
            for each in daemon["executors"]
        ],
        "storage": {
            "type": call.services.settings.storage.type.name,
            "uploads_pending": summaries.uploads_pending(db),
            "error": upload_error or None,
        },
        "sweeps": watched_sweeps(call),
        "runs": under_way[:MAX_RUNS_IN_STATUS],
        "omitted_runs": max(len(under_way) - MAX_RUNS_IN_STATUS, 0),
    }


def _config_file_error(loaded: ConfigFile) -> str:
    """What is wrong with the config file now. A command could tell only by loading every plugin."""
    if loaded.path is None or (os.path.exists(loaded.path) and not os.path.isfile(loaded.path)):
        return ""  # a pipe can be read only once
    try:
        if (now := find_config(loaded.path)).digest != loaded.digest:
            load_settings(now)
    except Refused as error:
        return str(error)
    return ""


def list_plugins(call: Call) -> list[Json]:
    """The daemon's plugins, broken ones too."""
    return installed_plugins().listing


def stop(call: Call) -> api.Stopping:
    """End the daemon. Jobs keep running, and the next daemon adopts them."""
    call.engine.stop()
    return {"pid": os.getpid()}


ENDPOINTS = [
    Endpoint("GET", "/healthz", health, access="open", reply=api.Health),
    Endpoint("GET", f"{API}/daemon", describe_daemon, reply=api.Daemon),
    Endpoint("GET", f"{API}/status", show_status, reply=api.Status),
    Endpoint("POST", f"{API}/daemon/stop", stop, reply=api.Stopping),
    Endpoint("GET", f"{API}/plugins", list_plugins, reply=list[api.Plugin]),
]
