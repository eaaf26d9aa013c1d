"""How files reach a job and leave it, which each executor decides."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from sweepd.model.base.errors import Refused
from sweepd.plugin._work import Input, Task

Command: TypeAlias = Sequence[str]
"""A program or a function of the prelude, and its arguments. A local path is added last."""


@dataclass(frozen=True, kw_only=True)
class Transport:
    fetch: Callable[[Task, Input], Command] | None = None
    """Puts one input at the path."""
    send: Callable[[Task], Command] | None = None
    """Takes away the tar file of a task's outputs, if it is too large for the stream."""
    inline_limit: int = 4 * 2**20
    keep: Command | None = None
    """Takes away a copy of the whole stream when the job ends."""
    prelude: str = ""
    """sh that runs once, before anything else."""
    on_task: Callable[[Task], str] | None = None
    """sh that runs in each task's folder once its inputs are there. It may export variables, and
    `$sw_start` is where the job began. If it ends in failure the task is `infra_failed`."""
    files: Callable[[Task], Mapping[str, str]] | None = None
    """Variable name to the text of a file that the variable is to name."""
    masked: Sequence[str] = ()
    """Variables to hide in logs, besides the shape's secrets."""


def copy_from(path: str) -> Command:
    """A relative path starts where the job did."""
    return ("sw_copy_from", path)


def copy_to(name: str) -> Command:
    """Into the folder that is the script's second argument."""
    return ("sw_copy_to", name)


def http_get(url: str, header: str = "") -> Command:
    return ("sw_http_get", url, header)


def http_put(url: str) -> Command:
    return ("sw_http_put", url)


def copy_input(task: Task, file: Input, target: Path) -> None:
    """Copy a file input on the daemon's host, refusing one that has changed since it was hashed."""
    source, digest = task.workdir / file.name, hashlib.sha256()
    try:
        reader = source.open("rb")
    except OSError as error:
        raise Refused(f"inputs: cannot read {source}: {error.strerror}") from None
    target.parent.mkdir(parents=True, exist_ok=True)
    with reader, target.open("wb") as writer:
        while chunk := reader.read(2**20):
            digest.update(chunk)
            writer.write(chunk)
    if digest.hexdigest() != file.digest:
        target.unlink()
        raise Refused(f"inputs: {source} changed after the run began; run the sweep again")
