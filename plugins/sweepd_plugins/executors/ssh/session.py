"""One `ssh` process, with a shell at its far end that takes one request after another.

The login shell sees only the words `sh -s`, so it may be any shell. Replies end with a random
marker, so what start-up files print does no harm.
"""

import contextlib
import os
import secrets
import select
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from sweepd.plugin import TryLater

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
    """Every fault is a `TryLater`, after which the session must be closed."""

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
        """What it printed. It must succeed."""
        return b"".join(piece for _, piece in self.stream([command])).decode(errors="replace")

    def stream(self, commands: Iterable[str]) -> Iterator[tuple[int, bytes]]:
        """Sends them all at once, and gives what each prints, with its place in the list."""
        requests = [f"{{ {command}\n}} 2>&1 </dev/null; {self._end}\n" for command in commands]
        # As one compound command it is read to its end before it prints, so neither side blocks.
        self._write(os.fsencode(f"{{\n{''.join(requests)}}}\n"))
        for at in range(len(requests)):
            for piece in self._reply():
                yield at, piece

    def upload(self, path: str, size: int, chunks: Iterable[bytes]) -> None:
        """`path` is a shell word.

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
            raise TryLater(_last_words(last + piece) or f"a command exited with {int(status)}")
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
        return TryLater(_last_words(said) or "the connection was closed")


def _last_words(output: bytes) -> str:
    lines = output[-2000:].decode(errors="replace").strip().splitlines()
    return " ".join(line.strip() for line in lines[-2:])
