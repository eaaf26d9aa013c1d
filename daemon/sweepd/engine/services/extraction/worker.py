"""The process in which parsing happens: `python -m` this, with two inherited descriptors."""

import fcntl
import os
import signal
import sys
from multiprocessing.connection import Connection

from sweepd.engine.services.extraction.reading import read_metrics
from sweepd.model.base.errors import ParseError


def _die_with_the_daemon(lifeline: int) -> None:
    """Has the kernel end this process with the daemon, since a runaway regex lets no Python run.

    When the pipe's other end closes, the kernel raises SIGIO, which by default ends a process.
    """
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGIO])
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def serve(channel: int, lifeline: int) -> None:
    _die_with_the_daemon(lifeline)
    os.set_inheritable(channel, False)
    daemon = Connection(channel)
    try:
        daemon.send("ready")
        while True:
            request = daemon.recv()
            try:
                daemon.send(read_metrics(request))
            except ParseError as error:
                daemon.send(str(error).encode(errors="replace").decode()[:2000])
    except (EOFError, ConnectionError):
        return


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
