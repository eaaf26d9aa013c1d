"""The command that reproduces one item by hand."""

import contextlib
import fcntl
import os
import signal
import subprocess
from collections.abc import Iterator

import click

from sweepd.cli.common import (
    Session,
    Status,
    command,
    find_stage,
    item_name,
    note,
    stage_option,
    warn,
)
from sweepd.cli.following import say_how_it_ended, start, wait_out
from sweepd.client._transport import Transport, segment
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import FINAL_PHASES, Json

# What an interactive shell needs, beyond what the item had.
_TERMINAL = ("TERM", "COLORTERM", "SHELL")


@command("shell")
@click.argument("run")
@click.argument("index", type=click.IntRange(0))
@click.argument("argv", metavar="[-- CMD...]", nargs=-1)
@stage_option("Default: main, or else the last stage.")
@click.option("--print", "prints", is_flag=True, help="Print a script that reproduces it instead.")
@click.option("--rebuild", is_flag=True, help="Build in its own folder, to edit and build again.")
def shell(
    session: Session,
    run: str,
    index: int,
    argv: tuple[str, ...],
    stage: str | None,
    prints: bool,
    rebuild: bool,
) -> int:
    """Open a shell, or run CMD, in a fresh copy of an item's folder, with its environment."""
    client = session.client
    if prints and argv:
        raise Refused("--print runs nothing; leave out either it or the command")
    original = client.get(f"/runs/{segment(run)}")
    stage = find_stage(original, stage)["name"]
    route, query = f"/runs/{original['id']}/items/{index}", f"?stage={segment(stage)}"
    if prints:
        script = client.get(f"{route}/script{query}")
        session.show(script, lambda _: script["script"].rstrip("\n"))
        return Status.DONE
    started = start(client, f"{route}/shell{query}", {"rebuild": rebuild})
    holder = _until_ready(client, started)
    if holder["phase"] != "running":
        say_how_it_ended(client, holder, started)
        return Status.FAILED
    place = client.get(f"/runs/{holder['id']}/shell")
    with _holding(client, holder["id"], place["lock"]):
        for line in place["notes"]:
            note(f"note: {line}")
        if not argv:
            name = f"{item_name(original, stage, index)} of run {original['id']}"
            note(f"{name}: `sweepd-item` runs it, and `exit` cleans up")
        status = _run_in(place, argv or (os.environ.get("SHELL") or "/bin/sh",))
    client.disconnect()  # it has been idle for as long as the shell was open
    ended = wait_out(client, holder, cancel_on_interrupt=False)
    if ended["phase"] != "succeeded":
        warn(f"the shell's run, {ended['id']}, ended as {ended['phase']}: {ended['reason']}")
    return status


def _until_ready(client: Transport, run: Json) -> Json:
    said = ""
    try:
        while run["phase"] not in ("running", *FINAL_PHASES):
            run = client.wait_for_run(run["id"], 0.1)
            if run["phase"] == "initializing" and run["reason"] not in ("", said):
                note(f"run {run['id']}: {(said := run['reason'])}")
    except KeyboardInterrupt:
        client.disconnect()
        client.post(f"/runs/{run['id']}/cancel")
        raise
    return run


@contextlib.contextmanager
def _holding(client: Transport, run: int, lock: str) -> Iterator[None]:
    """Lock the shell's folder, which the daemon keeps for as long as the lock is held."""
    if not os.access(lock, os.W_OK):
        client.post(f"/runs/{run}/cancel")
        raise Refused(
            f"you cannot enter {os.path.dirname(lock)}, which is the daemon's; "
            "run this command as its user, or add --print"
        )
    with open(lock, "ab", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(b"taken\n")
        yield


def _run_in(place: Json, argv: tuple[str, ...]) -> int:
    """Run a command in the item's folder, and return its status as a shell would give it."""
    env = {name: os.environ[name] for name in _TERMINAL if name in os.environ}
    env |= place["env"] | {"PWD": place["folder"]}
    # Ctrl-C is the child's to handle. Unlike SIG_IGN, a handler is not passed on to it.
    usual = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        status = subprocess.run(argv, cwd=place["folder"], env=env, check=False).returncode
    except OSError as error:
        note(f"error: {error.filename or argv[0]}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126
    finally:
        signal.signal(signal.SIGINT, usual)
    return status if status >= 0 else 128 - status
