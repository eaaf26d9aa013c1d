"""Routes about the daemon itself."""

import os

from sweepd import version
from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.base.errors import TryLater
from sweepd.model.base.values import Json
from sweepd.web.endpoints import API, Call, Endpoint

STALL_SECONDS = 60


def health(call: Call) -> Json:
    """200 while the engine's passes succeed, and 503 when they have not for a minute."""
    if call.engine.seconds_since_good_pass() > STALL_SECONDS:
        raise TryLater("the engine has not finished a pass for a minute; see the daemon's log")
    return {"status": "ok"}


def describe_daemon(call: Call) -> Json:
    """The daemon's version and config, and its executors' health."""
    engine = call.engine
    return {
        "version": version.VERSION,
        "pid": os.getpid(),
        "autostarted": not engine.fires_triggers,
        "config": engine.services.settings.file.path and str(engine.services.settings.file.path),
        "config_digest": engine.services.settings.file.digest,
        "config_error": engine.config_error,
        "paused": engine.paused,
        "executors": [
            {"name": name, "type": backend.type.name, "error": backend.error}
            for name, backend in engine.services.backends.items()
        ],
    }


def list_plugins(call: Call) -> list[Json]:
    """The daemon's plugins, broken ones too."""
    return installed_plugins().listing


def stop(call: Call) -> Json:
    """End the daemon. Jobs keep running, and the next daemon adopts them."""
    call.engine.stop()
    return {"pid": os.getpid()}


ENDPOINTS = [
    Endpoint("GET", "/healthz", health, access="open"),
    Endpoint("GET", f"{API}/daemon", describe_daemon),
    Endpoint("POST", f"{API}/daemon/stop", stop),
    Endpoint("GET", f"{API}/plugins", list_plugins),
]
