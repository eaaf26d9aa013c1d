"""Runs `sweepd` in a fork of a process that has done the imports, which are most of its cost.

The fork is a process of its own, with its own environment, folder, streams and exit status.
"""

import contextlib
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# An interpreter reads these variables as it starts, so a fork cannot take other values.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_")
_SERVER_ENV = dict(os.environ)


def can_fork(env):
    def read_at_start(variables):
        return {name: variables[name] for name in variables if name.startswith(_READ_AT_START)}

    return read_at_start(env) == read_at_start(_SERVER_ENV)


@functools.cache
def _server():
    """The socket of this process's fork server, and the server, which ends when that closes."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    script = Path(__file__).with_name("fork_server.py")
    # Python sets up its streams by what they are, and a command's are mostly pipes.
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-P", script, str(theirs.fileno())],
            cwd="/",
            env=_SERVER_ENV,
            pass_fds=[theirs.fileno()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    return ours, server


@functools.cache
def _errors_of(server):
    """What a server said as it ended, which every later test must show too."""
    return server.stderr.read().decode()


class Fork:
    """A running `sweepd` command, with the methods of `subprocess.Popen` that control one."""

    def __init__(self, arguments, *, cwd, env, stdout, stderr):
        requests, server = _server()
        request = {
            "arguments": [str(argument) for argument in arguments],
            "cwd": os.path.abspath(cwd),
            "env": {name: os.fspath(value) for name, value in env.items()},
        }
        ours, theirs = socket.socketpair()
        with ours, theirs, open(os.devnull) as nothing, contextlib.suppress(ConnectionError):
            self._replies = open(ours.detach(), "rb", buffering=0)  # noqa: SIM115
            descriptors = [file.fileno() for file in (theirs, nothing, stdout, stderr)]
            socket.send_fds(requests, [json.dumps(request).encode()], descriptors)
        pid = self._replies.readline()
        assert pid, f"the fork server has ended:\n{_errors_of(server)}"
        self.pid, self.returncode = int(pid), None

    def wait(self, timeout=None):
        if self.returncode is None:
            reply = select.poll()
            reply.register(self._replies, select.POLLIN)
            if not reply.poll(None if timeout is None else timeout * 1000):
                raise subprocess.TimeoutExpired("sweepd", timeout)
            with self._replies:
                self.returncode = int(self._replies.readline())
        return self.returncode

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_forked(arguments, *, cwd, env, timeout):
    """Like `subprocess.run`, with the output captured as text."""
    (out, their_out), (err, their_err) = os.pipe(), os.pipe()
    with open(out) as out, open(err) as err, ThreadPoolExecutor() as readers:
        with open(their_out, "wb") as their_out, open(their_err, "wb") as their_err:
            process = Fork(arguments, cwd=cwd, env=env, stdout=their_out, stderr=their_err)
        texts = [readers.submit(stream.read) for stream in (out, err)]
        try:
            status = process.wait(timeout)
        finally:
            process.kill()
            process.wait()
        return subprocess.CompletedProcess(arguments, status, *(text.result() for text in texts))
