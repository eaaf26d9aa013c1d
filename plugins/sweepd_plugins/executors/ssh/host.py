"""One host: its open sessions, whether it is down, and what is left to clear away on it."""

import contextlib
import logging
import shlex
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache
from importlib import resources
from pathlib import Path

from sweepd.plugin import Refused, TryLater, launcher
from sweepd_plugins.executors.ssh.config import SshConfig
from sweepd_plugins.executors.ssh.session import Session

log = logging.getLogger(__name__)

IDLE_SECONDS = 60
MAX_PAUSE_SECONDS = 60
# sshd bans an address that keeps failing to log in.
_DENIED_PAUSE_SECONDS = 15
_SESSIONS = 3
_DENIED = "Permission denied ("
_FIXES = {
    "Host key verification failed": "check its key, and add it to the daemon user's known_hosts",
    _DENIED: "the daemon's user needs a key for it that takes no passphrase, or an agent",
    "Can't open user config file": "fix `ssh_config` in the config",
    "bad configuration options": "fix ssh's config",
}


@cache
def library() -> str:
    return launcher.compact((resources.files(__package__) / "host.sh").read_text()) + "\n"


class Host:
    def __init__(
        self, name: str, config: SshConfig, leftovers: Path, on_return: Callable[[], None]
    ) -> None:
        self.name, self._config, self._on_return = name, config, on_return
        self._leftovers = leftovers
        """Has a file for each batch that could not be removed, with the command that does it."""
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(_SESSIONS)
        self._connecting = threading.Lock()
        self._idle: list[tuple[float, Session]] = []
        self._is_reaping = False
        self._was_reached = False
        self._failures = 0
        self._down_since = self._retry_at = 0.0
        self._is_probing = False
        self.fault = ""
        """Why it is down, if it is."""

    @property
    def is_given_up(self) -> bool:
        return bool(self.fault) and time.monotonic() - self._down_since >= self._config.lost_after

    @property
    def refusal(self) -> Refused | None:
        """Set if only its owner can fix the fault. A host that worked earlier may do so again."""
        is_lasting = not self._was_reached and any(sign in self.fault for sign in _FIXES)
        return Refused(self.fault) if is_lasting else None

    def probe(self) -> None:
        """In the background, so that no batch has to wait for a host that stays down."""
        with self._lock:
            if not self.fault or self._is_probing:
                return
            self._is_probing = True
        threading.Thread(target=self._probe, daemon=True).start()

    def _probe(self) -> None:
        """Jobs that were given up may still run there, so for them it goes on trying."""
        try:
            while True:
                time.sleep(max(self._retry_at - time.monotonic(), 0.1))
                with contextlib.suppress(TryLater), self.session():
                    self._on_return()
                if not self.fault or not any(self._leftovers.glob("*")):
                    return
        finally:
            self._is_probing = False

    def remove(self, batch: str, work_folders: str) -> None:
        """At once, or else when the host is next reached."""
        command = shlex.join(["swh_remove", batch, work_folders])
        if not self.fault:
            with contextlib.suppress(TryLater), self.session() as session:
                session.run(command)
                return
        self._leftovers.mkdir(parents=True, exist_ok=True)
        (self._leftovers / batch).write_text(command)
        self.probe()

    @contextlib.contextmanager
    def session(self) -> Iterator[Session]:
        """A `TryLater` from within puts the host down."""
        with self._turns:
            session = self._take_idle() or self._connect()
            try:
                yield session
            except TryLater as error:
                session.close()
                raise self._put_down(error) from None
            except BaseException:
                session.close()
                raise
            with self._lock:
                self._idle.append((time.monotonic(), session))
                self._reap_later()

    def _take_idle(self) -> Session | None:
        with self._lock:
            while self._idle:
                _, session = self._idle.pop()
                if session.is_open and not self.fault:
                    return session
                session.close()
        return None

    def _connect(self) -> Session:
        if self.fault and (time.monotonic() < self._retry_at or self._connecting.locked()):
            raise TryLater(self.fault)
        failures = self._failures
        with self._connecting:
            if self._failures > failures:
                raise TryLater(self.fault)
            with contextlib.ExitStack() as on_failure:
                try:
                    session = Session(self.name, self._config.ssh_config)
                    on_failure.callback(session.close)
                    self._set_up(session)
                except TryLater as error:
                    raise self._put_down(error) from None
                on_failure.pop_all()
            if self.fault:
                log.info("%s is back", self.name)
            self.fault, self._failures, self._was_reached = "", 0, True
            return session

    def _set_up(self, session: Session) -> None:
        folder = self._config.work_dir
        word = f'"$HOME"/{shlex.quote(folder[2:])}' if folder[:2] == "~/" else shlex.quote(folder)
        session.run(":")
        session.run(f"{library()}swh_enter {word}")
        for note in self._leftovers.glob("*"):
            session.run(note.read_text() or ":")
            note.unlink()

    def _put_down(self, error: TryLater) -> TryLater:
        fixes = [fix for sign, fix in _FIXES.items() if sign in str(error)]
        fault = "; ".join([f"host {self.name}: {str(error).rstrip('.')}", *fixes])
        with self._lock:
            now = time.monotonic()
            if not self.fault:
                self._down_since = now
                log.warning("%s", fault)
            pause = min(2 ** min(self._failures, 10), MAX_PAUSE_SECONDS)
            self._retry_at = now + max(pause, _DENIED_PAUSE_SECONDS * (_DENIED in fault))
            self.fault, self._failures = fault, self._failures + 1
        return TryLater(fault)

    def _reap_later(self) -> None:
        if self._idle and not self._is_reaping:
            self._is_reaping = True
            timer = threading.Timer(IDLE_SECONDS, self._reap)
            timer.daemon = True
            timer.start()

    def _reap(self) -> None:
        with self._lock:
            while self._idle and time.monotonic() - self._idle[0][0] > IDLE_SECONDS:
                self._idle.pop(0)[1].close()
            self._is_reaping = False
            self._reap_later()
