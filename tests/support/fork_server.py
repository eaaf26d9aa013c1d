"""A process that imports sweepd once, and then forks a `sweepd` command for each request.

`forking.py` starts it with a socket as its argument. A request carries four descriptors: a socket
for the replies, and the command's three standard streams. The replies are the command's process
id and then its exit status, each on a line.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import pkgutil
import select
import socket
import sys
import tempfile
import threading
import time
from importlib.metadata import entry_points

from sweepd import cli
from sweepd.cli.main import main
from sweepd.model.base.tables import Table

MAX_REQUEST_BYTES = 2**20
# The product imports these only when it needs them.
LIBRARIES = (
    *("boto3", "httpx", "jinja2", "jmespath", "kubernetes", "prometheus_client"),
    *("rich.console", "scipy.special", "sqlite_utils"),
)


def preload():
    """Does what every daemon would do for itself, as far as that reads no config."""
    commands = [f"sweepd.cli.{module.name}" for module in pkgutil.iter_modules(cli.__path__)]
    plugins = [entry.module for entry in entry_points(group="sweepd")]
    for name in (*commands, *plugins, *LIBRARIES):
        importlib.import_module(name)
    build_validators(Table)
    gc.freeze()


def build_validators(table):
    for subclass in table.__subclasses__():
        subclass.model_rebuild(raise_errors=False)
        build_validators(subclass)


def serve(requests):
    """Returns a request and its streams in each child. The parent exits when the tests do."""
    children = {}
    while True:
        for ready in select.select([requests, *children], [], [])[0]:
            if ready is not requests:
                pid, replies = children.pop(ready)
                reply(replies, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os.close(replies)
                os.close(ready)
                continue
            message, descriptors, *_ = socket.recv_fds(requests, MAX_REQUEST_BYTES, 4)
            if not message:
                os._exit(0)
            replies, *streams = descriptors
            pid = os.fork()
            if pid == 0:
                requests.detach()
                return json.loads(message), streams
            children[os.pidfd_open(pid)] = pid, replies
            reply(replies, pid)
            for stream in streams:
                os.close(stream)


def reply(descriptor, number):
    with contextlib.suppress(ConnectionError):  # the test need not wait for its command
        os.write(descriptor, b"%d\n" % number)


def take_over(request, streams):
    """Makes this child look as if it had been started with the request's settings."""
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    time.tzset()
    tempfile.tempdir = None
    sys.argv = ["sweepd", *request["arguments"]]


def run_command():
    """Ends as the interpreter would, except that it does not free every module first."""
    try:
        main()
    except SystemExit as ending:
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(ending.code)


if __name__ == "__main__":
    gc.disable()
    preload()
    gc.enable()
    take_over(*serve(socket.socket(fileno=int(sys.argv[1]))))
    run_command()
