"""The daemon's process: its lock, sockets and signals, and its word to systemd."""

import contextlib
import ctypes
import gc
import logging
import os
import signal
import socket
import stat
import sys
import threading
import time
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from sweepd.client._discovery import is_outdated
from sweepd.client._socket import ask_daemon, socket_address, take_lock
from sweepd.engine.assembly import assemble
from sweepd.engine.services.plugins import installed_plugins
from sweepd.engine.services.settings import Settings, load_settings
from sweepd.model.base.errors import Refused, SweepdError
from sweepd.model.config.keys import split_address
from sweepd.model.config.places import SOCKET_NAME, find_config, make_state_dir, remember_state_dir
from sweepd.version import VERSION
from sweepd.web.app import Web
from sweepd.web.guard import Guard, SocketProtocol

log = logging.getLogger(__name__)

HANDOVER_SECONDS = 60
# Only an operator gives a folder this mode: its group may pass through, and so use the socket.
SHARED_STATE_MODE = 0o710


class _JournalFormat(logging.Formatter):
    """Log lines for systemd's journal, which adds the time and reads each line's priority."""

    def format(self, record: logging.LogRecord) -> str:
        priority = {logging.INFO: 6, logging.WARNING: 4}.get(record.levelno, 3)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())


def _set_up_logging() -> None:
    handler = logging.StreamHandler()
    plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JournalFormat() if "JOURNAL_STREAM" in os.environ else plain)
    # Libraries stay quiet: httpx would log webhook addresses, which are secrets.
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for name in ("sweepd", "sweepd_plugins"):
        logging.getLogger(name).setLevel(logging.INFO)


class _Systemd:
    def __init__(self) -> None:
        # Taken out of the environment, so that no child speaks for the daemon.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self.watchdog_seconds = int(os.environ.pop("WATCHDOG_USEC", 0)) / 1e6
        os.environ.pop("WATCHDOG_PID", None)

    def say(self, message: str) -> None:
        if self._address:
            address = "\0" + self._address[1:] if self._address[0] == "@" else self._address
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out,
            ):
                out.setblocking(False)
                out.sendto(message.encode(), address)


def _hold_state_dir(settings: Settings, autostarted: bool) -> bool:
    """Lock the state folder, or return False if this daemon is not needed.

    A daemon that a command started gives way.
    """
    state_dir, deadline = settings.state_dir, time.monotonic() + HANDOVER_SECONDS
    while take_lock(state_dir) is None:
        if holder := ask_daemon(state_dir, "GET", "/daemon"):
            if autostarted and not is_outdated(holder, settings.file, VERSION):
                return False
            if not holder["autostarted"]:
                raise Refused(f"a daemon (pid {holder['pid']}) already serves {state_dir}")
            ask_daemon(state_dir, "POST", "/daemon/stop")
        if time.monotonic() > deadline:
            raise Refused(f"another process holds {state_dir} and does not answer; end it")
        time.sleep(0.1 if autostarted else 0.01)
    return True


def _listeners(settings: Settings) -> list[socket.socket]:
    """The Unix socket, and then the TCP one if there is one."""
    path = settings.state_dir / SOCKET_NAME
    path.unlink(missing_ok=True)
    unix = socket.socket(socket.AF_UNIX)
    with socket_address(settings.state_dir) as address:
        unix.bind(address)  # no one can connect before `listen`
    is_shared = stat.S_IMODE(settings.state_dir.stat().st_mode) == SHARED_STATE_MODE
    path.chmod(0o660 if is_shared else 0o600)
    unix.listen(1024)
    if not (listen := settings.config.http.listen):
        return [unix]
    host, port = split_address(listen)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        tcp = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        where = f"{settings.file.path}: http.listen: cannot listen on {listen}"
        raise Refused(f"{where}: {error.strerror}; choose another address") from None
    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return [unix, tcp]


class _Server(threading.Thread):
    """The server of one listener. Each has its own, so a flood over TCP spares the socket."""

    def __init__(self, app: ASGIApp, listener: socket.socket) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http=SocketProtocol if listener.family == socket.AF_UNIX else "auto",
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        self.uvicorn = uvicorn.Server(config)
        super().__init__(target=self.uvicorn.run, args=([listener],), daemon=True)


class _Daemon:
    def __init__(
        self, settings: Settings, guard: Guard, systemd: _Systemd, autostarted: bool
    ) -> None:
        self._engine = assemble(settings, fires_triggers=not autostarted)
        self._web = Web(self._engine, guard)
        self._systemd, self._autostarted = systemd, autostarted
        self._last_busy = time.monotonic()
        self._is_ready = False

    def serve(self) -> None:
        engine = self._engine
        apps: list[ASGIApp] = [self._web.socket_app, self._web.app]
        servers = [
            _Server(*pair) for pair in zip(apps, _listeners(engine.services.settings), strict=False)
        ]
        # On threads, because a handler may interrupt the pass while it holds the wake-up's lock.
        for number, action in (
            (signal.SIGTERM, engine.stop),
            (signal.SIGINT, engine.stop),
            (signal.SIGHUP, self._reload),
        ):
            signal.signal(number, lambda *_, act=action: threading.Thread(target=act).start())
        log.info("sweepd %s serves %s", VERSION, engine.services.state_dir)
        engine.run_until_stopped(lambda: self._after_pass(servers))
        self._systemd.say("STOPPING=1")
        (engine.services.state_dir / SOCKET_NAME).unlink(missing_ok=True)
        for server in servers:
            server.uvicorn.should_exit = True
        for server in servers:
            if server.is_alive():
                server.join(5)
        engine.close()

    def _after_pass(self, servers: list[_Server]) -> None:
        engine, now = self._engine, time.monotonic()
        if not self._is_ready:  # the first pass has loaded the runs and the sweeps
            self._is_ready = True
            for server in servers:
                server.start()
            self._systemd.say("READY=1")
        if not all(server.is_alive() for server in servers) or not engine.db.path.exists():
            log.error("leaving: the HTTP server has ended, or the state folder is gone")
            engine.stop()
        if self._systemd.watchdog_seconds:
            self._systemd.say("WATCHDOG=1")
            engine.wake_in(self._systemd.watchdog_seconds / 3)
        if self._autostarted:
            if self._web.requests_under_way or any(
                reconciler.is_busy() for reconciler in engine.reconcilers
            ):
                self._last_busy = now
            leave_at = (
                max(self._last_busy, self._web.last_request)
                + engine.services.settings.config.idle_exit
            )
            engine.wake_in(leave_at - now)
            if now >= leave_at:
                engine.stop()

    def _reload(self) -> None:
        engine, old = self._engine, self._engine.services.settings
        try:
            new = load_settings(find_config(old.file.path))
            guard = Guard.from_settings(new)
            if (new.state_dir, new.config.http.listen) != (old.state_dir, old.config.http.listen):
                raise Refused(f"{new.file.path}: state_dir and http.listen need a restart")
            engine.call(lambda: engine.apply_settings(new))
        except SweepdError as error:
            engine.config_error = str(error)
            log.error("the config was not reloaded, so the old one stands: %s", error)
        else:
            self._web.guard, engine.config_error = guard, ""
            log.info("the config was reloaded")


def serve(config: Path | None, autostarted: bool) -> None:
    _set_up_logging()
    systemd = _Systemd()
    settings = load_settings(find_config(config))
    guard = Guard.from_settings(settings)
    make_state_dir(settings.state_dir)
    try:
        if not _hold_state_dir(settings, autostarted):
            return
        for folder in ("work", "storage"):
            (settings.state_dir / folder).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise Refused(f"cannot use {settings.state_dir}: {error.strerror}") from None
    remember_state_dir(settings.file)
    # A service's first answer can wait, and its log should name every plugin that is broken.
    plugins = installed_plugins() if autostarted else installed_plugins().load_all()
    for name, error_text in plugins.broken.items():
        log.warning("the plugin %s did not load: %s", name, error_text)
    # A chunk of items is thousands of short-lived objects with no cycles, and each collection
    # that they set off would walk all the imported code again.
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    _return_large_blocks()
    _Daemon(settings, guard, systemd, autostarted).serve()
    sys.stderr.flush()
    os._exit(0)  # a worker may be stuck in a backend's call, and all that matters is stored


def _return_large_blocks() -> None:
    """Have glibc give large blocks back once they are freed.

    By default each thread's heap keeps room for the largest reply that it has ever made.
    """
    trim_threshold, mmap_threshold = -1, -3  # as in malloc.h
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(mmap_threshold, 2**19)
        mallopt(trim_threshold, 2**20)
