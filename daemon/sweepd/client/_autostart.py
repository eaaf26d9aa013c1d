"""Starts a daemon for a command that finds none, or finds one that has fallen behind."""

import os
import sys
import time

from sweepd import api
from sweepd.client._socket import ask_daemon
from sweepd.model.base.errors import Refused, TryLater, Unreachable
from sweepd.model.config.places import SOCKET_NAME, ConfigFile, make_state_dir

START_SECONDS = 90
LOG_NAME = "daemon.log"
MAX_LOG_BYTES = 10 * 2**20


def is_outdated(daemon: api.Daemon, config: ConfigFile, version: str) -> bool:
    follows = daemon["autostarted"] and config.data.get("autostart") is not False
    return bool(
        follows and (daemon["version"], daemon["config_digest"]) != (version, config.digest)
    )


def start(config: ConfigFile, old: api.Daemon | None) -> None:
    """The new daemon checks the config before it asks the old one to leave."""
    import subprocess

    if config.data.get("autostart") is False:
        raise Unreachable(
            f"no daemon is running at {config.state_dir / SOCKET_NAME}, and `autostart` is off; "
            "start the service, or run `sweepd serve`"
        )
    make_state_dir(config.state_dir)
    path = config.state_dir / LOG_NAME
    try:
        if path.exists() and path.stat().st_size > MAX_LOG_BYTES:
            path.replace(path.with_suffix(".log.old"))
        log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError as error:
        raise Refused(f"cannot write {path}: {error.strerror}; set $SWEEPD_STATE_DIR") from None
    log_start = os.fstat(log).st_size
    named = ["--config", str(config.path)] if config.path else []
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "sweepd", "serve", "--autostarted", *named],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        cwd="/",
        env=os.environ | {"SWEEPD_STATE_DIR": str(config.state_dir)},
        start_new_session=True,
    )
    os.close(log)
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        status = process.poll()
        daemon = ask_daemon(config.state_dir, "GET", "/daemon")
        if daemon and (old is None or daemon["pid"] != old["pid"]):
            return
        if status is not None:
            if not status:
                raise ConnectionError("it left as soon as it had started")
            said = path.read_bytes()[log_start:].decode(errors="replace").strip()
            complaint = said.rpartition("error: ")[2] or f"the daemon did not start; see {path}"
            raise Refused(complaint) if status == 2 else TryLater(complaint)
        time.sleep(0.02)
    raise TryLater(f"the daemon did not start in {START_SECONDS} s; see {path}")
