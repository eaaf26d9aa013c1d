"""Commands that fetch logs and outputs."""

import hashlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import click

from sweepd.cli.common import Session, Status, command, note
from sweepd.client._transport import Transport, segment
from sweepd.model.base.errors import NotFound, Refused
from sweepd.model.base.values import FINAL_PHASES, Json, label

FOLLOW_SECONDS = 0.25


@command("logs")
@click.argument("run")
@click.argument("index", type=click.IntRange(0), required=False)
@click.option("--attempt", type=click.IntRange(0), metavar="N", help="Default: the latest.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing until it ends.")
@click.option(
    "--step", type=click.Choice(["build", "setup", "teardown"]), help="That step's log instead."
)
@click.option("--build", metavar="BUILD", help="With --step: which build's.")
def logs(
    session: Session,
    run: str,
    index: int | None,
    attempt: int | None,
    follow: bool,
    step: str | None,
    build: str | None,
) -> None:
    """Print the bytes that an item printed, secrets masked. With no INDEX, each item's in turn."""
    client = session.client
    route = f"/runs/{client.get(f'/runs/{segment(run)}')['id']}"
    wanted: Iterator[int | str] = iter([step]) if step else _indexes(client, route, index, follow)

    def content(which: int | str) -> Iterator[bytes]:
        log = f"{route}/{'steps' if step else 'items'}/{which}/log"
        return _log(client, log, {"attempt": attempt, "build": build}, follow)

    if session.wants_json:
        key = "step" if step else "index"
        texts = ({key: n, "log": b"".join(content(n)).decode(errors="replace")} for n in wanted)
        session.show_each(texts, lambda _: ())
        return
    for which in wanted:
        for chunk in content(which):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()


def _indexes(client: Transport, route: str, index: int | None, follow: bool) -> Iterator[int]:
    """A run that is followed may not have made its items yet."""
    after = -1 if index is None else index - 1
    while True:
        run = client.get(route)
        page = client.get(f"{route}/items", after=after, limit=1000 if index is None else 1)
        is_growing = follow and run["phase"] not in FINAL_PHASES
        if index is not None and (not is_growing or [item["index"] for item in page] == [index]):
            yield index
            return
        for item in page if index is None else ():
            if run["counts"]["total"] > 1:
                note(f"==> item {item['index']} {label(item['params'])}")
            yield (after := item["index"])
        if not page and not is_growing:
            return
        if not page or index is not None:
            time.sleep(FOLLOW_SECONDS)


def _log(client: Transport, route: str, query: Json, follow: bool) -> Iterator[bytes]:
    offset = 0
    while True:
        response = client.open("GET", route, {**query, "offset": offset})
        for chunk in client.chunks(response):
            offset += len(chunk)
            yield chunk
        if not follow or response.getheader("X-Sweepd-Complete") == "true":
            return
        if offset:  # a retry must not be spliced on to what has been printed
            query = {**query, "attempt": response.getheader("X-Sweepd-Attempt")}
        time.sleep(FOLLOW_SECONDS)


@command("outputs")
@click.argument("run")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def outputs(session: Session, run: str, folder: Path) -> Status:
    """Write each item's files to DIR/INDEX/."""
    client = session.client
    route = f"/runs/{client.get(f'/runs/{segment(run)}')['id']}"
    folder.mkdir(parents=True, exist_ok=True)
    written, status = [], Status.DONE
    for file in client.pages(f"{route}/outputs"):
        try:
            written.append(file | {"path": str(_download(client, route, file, folder))})
        except NotFound as error:
            note(f"error: {error}")
            status = Status.FAILED
    session.show(written, lambda _: f"wrote {len(written)} files to {folder}")
    return status


def _download(client: Transport, route: str, file: Json, folder: Path) -> Path:
    target: Path = folder / str(file["index"]) / file["name"]
    if not target.parent.resolve().is_relative_to(folder.resolve()):
        raise Refused(f"{target} leads out of {folder}; choose an empty folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    response = client.open(
        "GET", f"{route}/items/{file['index']}/outputs/{quote(file['name'])}", {}
    )
    partial, digest = target.with_name(f".{file['sha256'][:16]}.partial"), hashlib.sha256()
    try:
        with partial.open("wb") as copy:
            for chunk in client.chunks(response):
                copy.write(chunk)
                digest.update(chunk)
        if digest.hexdigest() != file["sha256"]:
            raise NotFound(f"{file['name']} of item {file['index']} is damaged")
        if file["executable"]:
            partial.chmod(partial.stat().st_mode | 0o111)
        return partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
