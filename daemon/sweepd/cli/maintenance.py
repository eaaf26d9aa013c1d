"""Commands that look after the state folder."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import click

from sweepd.cli.common import Session, command, note
from sweepd.cli.sheets import printable
from sweepd.model.base.errors import Refused
from sweepd.model.base.units import format_quantity
from sweepd.model.base.values import Json


@command("gc")
@click.option("--max-age", metavar="DURATION", help="Such as 30d. Default: the config's.")
@click.option("--max-size", metavar="SIZE", help="Such as 10GiB. Default: the config's.")
@click.option(
    "--keep-runs", type=click.IntRange(0), metavar="N", help="Spare each sweep's newest N."
)
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
def gc(session: Session, **given: object) -> None:
    """Delete old logs and outputs. Records and measurements stay."""
    body = {name: value for name, value in given.items() if value is not None}
    deleted = session.client.post("/gc", body)
    session.show(deleted, _gc_text)
    if deleted["limits"]["max_age"] is None and deleted["limits"]["max_size"] is None:
        note("there is no limit: give --max-age or --max-size, or set one in [retention]")


def _gc_text(deleted: Json) -> str:
    verb = "would delete" if deleted["dry_run"] else "deleted"
    size, kept = (format_quantity(deleted[key], "bytes") for key in ("bytes", "kept_bytes"))
    text = f"{verb} {size} (files: {deleted['files']}, runs: {deleted['runs']}); {kept} kept"
    if deleted["spared_runs"]:
        text += (
            f"\nruns beyond the limits that are in use, or within --keep-runs "
            f"{deleted['limits']['keep_runs']}: {deleted['spared_runs']}"
        )
    return text


@command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(session: Session, file: Path) -> None:
    """Write a consistent copy of the database to FILE, while the daemon works."""
    client, target = session.client, file.resolve()
    if target.exists() and not target.is_file():
        raise Refused(f"{file}: is not a regular file; name one")
    if not client.url and target.parent == client.state_dir.resolve():
        raise Refused(f"{file}: is in the state folder; put the backup somewhere else")
    try:
        size = _write_whole(target, client.chunks(client.open("POST", "/backup", {})))
    except OSError as error:
        raise Refused(f"{file}: cannot write it: {error.strerror}") from None
    line = printable(f"wrote {file} ({format_quantity(size, 'bytes')})")
    session.show({"file": str(target), "bytes": size}, lambda _: line)


def _write_whole(target: Path, chunks: Iterable[bytes]) -> int:
    """An earlier backup of that name stands until this one is complete."""
    descriptor, partial = tempfile.mkstemp(dir=target.parent, prefix=".sweepd-backup-")
    try:
        with open(descriptor, "wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(descriptor)
        os.replace(partial, target)
    finally:
        Path(partial).unlink(missing_ok=True)
    return target.stat().st_size
