"""Commands that look after the state folder."""

import base64
import hashlib
import json
import os
import tarfile
import tempfile
from pathlib import Path

import click

from sweepd.analysis.sheets import printable
from sweepd.cli.common import Session, Status, command, note
from sweepd.client._transport import segment
from sweepd.model.base.errors import Refused, SweepdError, TryLater
from sweepd.model.base.units import format_quantity
from sweepd.model.base.values import Json

_NOT_WHOLE = "the backup arrived cut short or changed, so nothing was written; try again"


@command("gc")
@click.option("--max-age", metavar="DURATION", help="Such as 30d. Default: the config's.")
@click.option("--max-size", metavar="SIZE", help="Such as 10GiB. Default: the config's.")
@click.option("--max-run-age", metavar="DURATION", help="Drop older runs, with their results.")
@click.option(
    "--keep-runs", type=click.IntRange(0), metavar="N", help="Spare each sweep's newest N."
)
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
def gc(session: Session, **given: object) -> None:
    """Delete old logs, outputs, builds and runs, and compact git mirrors. History stays."""
    body = {name: value for name, value in given.items() if value is not None}
    deleted = session.client.post("/gc", body)
    session.show(deleted, _gc_text)
    if all(deleted["limits"].get(key) is None for key in ("max_age", "max_size", "max_run_age")):
        note(
            "there is no limit: give --max-age, --max-size or --max-run-age, "
            "or set one in [retention]"
        )


def _gc_text(deleted: Json) -> str:
    verb = "would delete" if deleted["dry_run"] else "deleted"
    size, kept = (format_quantity(deleted[key], "bytes") for key in ("bytes", "kept_bytes"))
    text = f"{verb} {size} (files: {deleted['files']}, runs: {deleted['runs']}); {kept} kept"
    dropped = "would drop" if deleted["dry_run"] else "dropped"
    for key, what in (
        ("dropped_runs", f"{dropped} runs, with their results"),
        ("dropped_builds", f"{dropped} kept builds"),
        ("dropped_caches", f"{dropped} sweeps' caches"),
        ("dropped_mirrors", f"{dropped} unused mirrors"),
        ("compacted_mirrors", "compacted mirrors"),
    ):
        if deleted[key]:
            text += f"\n{what}: {deleted[key]}"
    if deleted["spared_runs"]:
        text += (
            f"\nruns beyond the limits that are in use, or within --keep-runs "
            f"{deleted['limits']['keep_runs']}: {deleted['spared_runs']}"
        )
    return text


@command("forget")
@click.argument("name")
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
def forget(session: Session, name: str, dry_run: bool) -> Status:
    """Delete a sweep's runs, files, cache, history and gauges, for good."""
    gone = session.client.post(f"/sweeps/{segment(name)}/forget", {"dry_run": dry_run})
    verb = "would forget" if dry_run else "forgot"
    text = f"{verb} {name} (runs: {gone['runs']}, series of history: {gone['series']})"
    session.show(gone, lambda _: printable(text))
    if kept := gone["kept_runs"]:
        note(
            f"runs that stay, because they have work outstanding or another sweep's runs need "
            f"them: {', '.join(map(str, kept[:20]))}{', ...' if kept[20:] else ''}"
        )
    return Status.FAILED if kept else Status.DONE


@command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--files", is_flag=True, help="Write a tar archive, with stored files and WORKTREE builds."
)
def backup(session: Session, file: Path, files: bool) -> None:
    """Write a consistent, checked copy of the database to FILE, while the daemon works."""
    client, target = session.client, file.resolve()
    if target.exists() and not target.is_file():
        raise Refused(f"{file}: is not a regular file; name one")
    if not client.url and target.parent == client.state_dir.resolve():
        raise Refused(f"{file}: is in the state folder; put the backup somewhere else")
    client.keep_older_daemon()
    try:
        # An earlier backup of that name stands until this one is known to be whole.
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".sweepd-backup-") as folder:
            partial = Path(folder, target.name)
            counts = _download(session, partial, files)
            if missing := counts.pop("missing_files", 0):
                aside = partial.replace(target.with_name(f"{target.name}.incomplete"))
                raise SweepdError(
                    f"stored files that are gone or damaged: {missing} (the daemon's log names "
                    f"them); the rest is in {aside}, and {file} is as it was"
                )
            partial.replace(target)
    except OSError as error:
        raise Refused(f"{file}: cannot write it: {error.strerror}") from None
    size = target.stat().st_size
    line = printable(f"wrote {file} ({format_quantity(size, 'bytes')})")
    session.show({"file": str(target), "bytes": size, **counts}, lambda _: line)


def _download(session: Session, target: Path, files: bool) -> Json:
    """Fetch and check a backup, and return an archive's counts.

    Behind a proxy, a reply can end early and look complete.
    """
    response = session.client.open("POST", "/backup", {}, {"files": files})
    target.touch(0o600)
    with target.open("wb") as file:
        file.writelines(session.client.chunks(response))
        file.flush()
        os.fsync(file.fileno())
    if files:
        return _checked_archive(target)
    digest = base64.b64encode(_digest(target, target.stat().st_size)).decode()
    # The first release sends no digest, and is backed up just before an upgrade.
    if response.getheader("Repr-Digest") not in (None, f"sha-256=:{digest}:"):
        raise TryLater(_NOT_WHOLE)
    return {}


def _checked_archive(path: Path) -> Json:
    try:
        with tarfile.open(path, "r:") as archive:
            member = archive.getmember("backup.json")
            content = archive.extractfile(member)
            manifest: Json = json.loads(content.read() if content else b"")
        if manifest.pop("sha256") == _digest(path, member.offset).hex():
            return manifest
    except (tarfile.TarError, KeyError, ValueError):
        pass
    raise TryLater(_NOT_WHOLE)


def _digest(path: Path, length: int) -> bytes:
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(min(2**20, length - file.tell())):
            hasher.update(chunk)
    return hasher.digest()
