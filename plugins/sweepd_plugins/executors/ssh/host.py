"""Keeps the sessions to one host, knows whether it is down, and clears away what is left on it."""

import contextlib
import logging
import os
import secrets
import select
import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import resources
from pathlib import Path

from sweepd.plugin import Refused, TryLater, launcher
from sweepd_plugins.executors.ssh import SshConfig

SILENCE_SECONDS = 120
_OPTIONS = [
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=3",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    # The user's shared connection is used if there is one. Ours would end with this session.
    "ControlMaster=no",
]


class Session:
    """One `ssh` process with a shell at its far end. After a `TryLater` it must be closed.

    The login shell sees only the words `sh -s`, so it may be any shell. Replies end with a random
    marker, so what start-up files print does no harm.
    """

    def __init__(self, host: str, ssh_config: str | None) -> None:
        config = ["-F", str(Path(ssh_config).expanduser())] if ssh_config else []
        options = [word for option in _OPTIONS for word in ("-o", option)]
        self._marker = secrets.token_hex(16)
        self._buffer = b""
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                ["ssh", *config, "-T", "-a", "-x", *options, "--", host, "sh -s"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                bufsize=0,
                # With no terminal, not even the ssh for a jump host can stop to ask.
                start_new_session=True,
            )
        except OSError as error:
            self._errors.close()
            raise TryLater(f"cannot run ssh ({error.strerror}); install OpenSSH's client") from None
        assert self._process.stdin and self._process.stdout
        self._in, self._out = self._process.stdin, self._process.stdout
        os.set_blocking(self._in.fileno(), False)

    @property
    def is_open(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._process.terminate()
        for file in (self._in, self._out, self._errors):
            file.close()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def run(self, command: str) -> str:
        """Run a command that must succeed, and return what it printed."""
        return b"".join(piece for _, piece in self.stream([command])).decode(errors="replace")

    def stream(self, commands: Iterable[str]) -> Iterator[tuple[int, bytes]]:
        """Send all commands at once, and yield what each prints, with its place in the list."""
        requests = [f"{{ {command}\n}} 2>&1 </dev/null; {self._end}\n" for command in commands]
        # As one compound command it is read to its end before it prints, so neither side blocks.
        self._write(os.fsencode(f"{{\n{''.join(requests)}}}\n"))
        for at in range(len(requests)):
            for piece in self._reply():
                yield at, piece

    def upload(self, path: str, size: int, chunks: Iterable[bytes]) -> None:
        """Write the chunks to `path` on the host, which is given as a shell word.

        Shells and `head` both read ahead, so the bytes are sent only when the shell has taken its
        line, and nothing follows until they are in. If `head` fails the shell must end, or it
        would take the rest for commands.
        """
        receive = f"{{ head -c {size} >{path} || exit; }}" if size else f"true >{path}"
        self._write(os.fsencode(f"true; {self._end}; {receive}; {self._end}\n"))
        list(self._reply())
        for chunk in chunks:
            self._write(chunk)
        list(self._reply())

    @property
    def _end(self) -> str:
        return f"printf '{self._marker} %3d' $?"

    def _reply(self) -> Iterator[bytes]:
        marker, size, last = self._marker.encode(), len(self._marker) + 4, b""
        while (at := self._buffer.find(marker)) < 0 or len(self._buffer) < at + size:
            if len(self._buffer) > 2**20:
                yield (last := self._buffer[:-size])
                self._buffer = self._buffer[-size:]
            self._buffer += self._read()
        piece, status = self._buffer[:at], self._buffer[at + len(marker) : at + size]
        self._buffer = self._buffer[at + size :]
        if int(status):
            raise TryLater(_last_lines(last + piece) or f"a command exited with {int(status)}")
        if piece:
            yield piece

    def _read(self) -> bytes:
        self._wait(self._out.fileno(), select.POLLIN)
        if data := os.read(self._out.fileno(), 2**20):
            return data
        raise self._ended()

    def _write(self, data: bytes) -> None:
        left = memoryview(data)
        while left:
            self._wait(self._in.fileno(), select.POLLOUT)
            try:
                left = left[os.write(self._in.fileno(), left) :]
            except BlockingIOError:
                continue
            except BrokenPipeError:
                raise self._ended() from None

    def _wait(self, descriptor: int, event: int) -> None:
        waiter = select.poll()
        waiter.register(descriptor, event)
        if not waiter.poll(SILENCE_SECONDS * 1000):
            raise TryLater(f"it did not answer for {SILENCE_SECONDS} s")

    def _ended(self) -> TryLater:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._errors.seek(0)
        said = self._errors.read() or self._buffer
        return TryLater(_last_lines(said) or "the connection was closed")


def _last_lines(output: bytes) -> str:
    lines = output[-2000:].decode(errors="replace").strip().splitlines()
    return " ".join(line.strip() for line in lines[-2:])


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
        """Has a file for each thing that could not be removed, with the command that does it."""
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
        """Return the fault if only the owner can fix it. A host that has worked may recover."""
        is_lasting = not self._was_reached and any(sign in self.fault for sign in _FIXES)
        return Refused(self.fault) if is_lasting else None

    def probe(self) -> None:
        """Retry a host that is down, in the background, so that no batch has to wait for it."""
        with self._lock:
            if not self.fault or self._is_probing:
                return
            self._is_probing = True
        threading.Thread(target=self._probe, daemon=True).start()

    def _probe(self) -> None:
        # Jobs that were given up may still run there, so for them it goes on trying.
        try:
            while True:
                time.sleep(max(self._retry_at - time.monotonic(), 0.1))
                with contextlib.suppress(TryLater), self.session():
                    self._on_return()
                if not self.fault or not any(self._leftovers.glob("*")):
                    return
        finally:
            self._is_probing = False

    def clean_up(self, name: str, command: str) -> None:
        """Run a command that removes something now, or else when the host is next reached."""
        if not self.fault:
            with contextlib.suppress(TryLater), self.session() as session:
                session.run(command)
                return
        self._leftovers.mkdir(parents=True, exist_ok=True)
        (self._leftovers / name).write_text(command)
        self.probe()

    @contextlib.contextmanager
    def session(self) -> Iterator[Session]:
        """Lend a session. A `TryLater` from within marks the host as down."""
        with self._turns:
            session = self._take_idle() or self._connect()
            try:
                yield session
            except TryLater as error:
                session.close()
                raise self._mark_down(error) from None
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
                    raise self._mark_down(error) from None
                on_failure.pop_all()
            if self.fault:
                log.info("%s is back", self.name)
            self.fault, self._failures, self._was_reached = "", 0, True
            return session

    def _set_up(self, session: Session) -> None:
        folder = self._config.work_dir
        word = f'"$HOME"/{shlex.quote(folder[2:])}' if folder[:2] == "~/" else shlex.quote(folder)
        session.run(":")
        session.run(f"{launcher.keeping_functions()}{library()}swh_enter {word}")
        # A batch's name sorts before a run's, so its jobs are gone before their checkouts go.
        for note in sorted(self._leftovers.glob("*")):
            session.run(note.read_text() or ":")
            note.unlink()

    def _mark_down(self, error: TryLater) -> TryLater:
        fixes = [fix for sign, fix in _FIXES.items() if sign in str(error)]
        fault = "; ".join([f"host {self.name}: {str(error).rstrip('.')}", *fixes])
        with self._lock:
            now = time.monotonic()
            if not self.fault:
                self._down_since = now
                log.warning("%s", fault)
            pause = min(2 ** min(self._failures, 10), MAX_PAUSE_SECONDS)
            if _DENIED in fault:
                pause = max(pause, _DENIED_PAUSE_SECONDS)
            self._retry_at = now + pause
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
