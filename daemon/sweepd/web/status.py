"""Routes about the daemon itself."""

import os

from sweepd import api, version
from sweepd.engine.services.plugins import installed_plugins
from sweepd.engine.services.settings import load_settings
from sweepd.model.base.errors import Refused, TryLater
from sweepd.model.base.values import Json
from sweepd.model.config.places import ConfigFile, find_config
from sweepd.web.endpoints import API, Call, Endpoint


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
            {"name": name, "type": backend.type.name, "error": backend.error}
            for name, backend in engine.services.backends.items()
        ],
    }


def _config_file_error(loaded: ConfigFile) -> str:
    """Commands warn with it. They could not validate the file without importing every plugin."""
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
    Endpoint("POST", f"{API}/daemon/stop", stop, reply=api.Stopping),
    Endpoint("GET", f"{API}/plugins", list_plugins, reply=list[api.Plugin]),
]
