"""Commands that fetch logs and outputs."""

import hashlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import click

from sweepd.cli.common import Session, Status, command, note, pairs
from sweepd.cli.steps import output_folders, title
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
    "--step", type=click.Choice(["build", "setup", "teardown"]), help="Those steps' logs instead."
)
@click.option("--build", metavar="BUILD", help="With --step: which build's.")
@click.option("--only", multiple=True, metavar="NAME=VALUE", help="With --step: which value's.")
def logs(
    session: Session,
    run: str,
    index: int | None,
    attempt: int | None,
    follow: bool,
    step: str | None,
    build: str | None,
    only: tuple[str, ...],
) -> None:
    """Print the bytes that an item printed, secrets masked. With no INDEX, each item's in turn."""
    client = session.client
    route = f"/runs/{client.get(f'/runs/{segment(run)}')['id']}"
    if only and not step:
        raise Refused("--only picks among steps; add --step, or give an item's INDEX")
    if step:
        steps = _steps(client, route, step, build or "", dict(pairs("--only", only)), follow)
        wanted = (
            (f"steps/{s['number']}", {"step": step, "build": s["build"], "params": s["params"]})
            for s in steps
        )
    else:
        wanted = ((f"items/{n}", {"index": n}) for n in _indexes(client, route, index, follow))
    found = (
        (facts, _log(client, f"{route}/{path}/log", {"attempt": attempt}, follow))
        for path, facts in wanted
    )
    if session.wants_json:
        texts = (facts | {"log": b"".join(log).decode(errors="replace")} for facts, log in found)
        session.show_each(texts, lambda _: ())
        return
    for _, log in found:
        for chunk in log:
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()


def _steps(
    client: Transport, route: str, kind: str, build: str, only: dict[str, str], follow: bool
) -> Iterator[Json]:
    """A run that is followed may not have come to the first of them yet."""
    while True:
        run = client.get(route)
        found = [
            step
            for step in client.pages(f"{route}/steps")
            if step["kind"] == kind
            and (step["build"] or "").startswith(build)
            and only.items() <= step["params"].items()
        ]
        if not found and run["phase"] in FINAL_PHASES:
            which = " ".join(filter(None, [build and f"build {build}", label({**only})]))
            raise NotFound(f"run {run['id']} ran no {kind}" + f" for {which}" * bool(which))
        if found or not follow:
            break
        time.sleep(FOLLOW_SECONDS)
    for step in found:
        if step["reused_from"]:
            note(f"==> {title(step, run)}, kept from run {step['reused_from']}")
        elif len(found) > 1:
            note(f"==> {title(step, run)}")
        yield step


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


@command("stacks")
@click.argument("run")
@click.option("--base", is_flag=True, help="The base's, and not the head's.")
def stacks(session: Session, run: str, base: bool) -> None:
    """Print a profile's stacks, folded, for speedscope and other viewers."""
    client, side = session.client, "base" if base else "head"
    text = client.read(client.open("GET", f"/runs/{segment(run)}/stacks", {"side": side})).decode()
    session.show({"side": side, "folded": text}, lambda _: text.removesuffix("\n"))


@command("outputs")
@click.argument("run")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def outputs(session: Session, run: str, folder: Path) -> Status:
    """Write each item's files to DIR/INDEX/, and steps' to DIR/build/, setup/ and teardown/."""
    client = session.client
    record = client.get(f"/runs/{segment(run)}")
    folder.mkdir(parents=True, exist_ok=True)
    written, status = [], Status.DONE
    for file, route, place in _output_files(client, record):
        try:
            path = _download(client, route, file, folder, folder / place / file["name"])
            written.append(file | {"path": str(path)})
        except NotFound as error:
            note(f"error: {error}")
            status = Status.FAILED
    session.show(written, lambda _: f"wrote {len(written)} files to {folder}")
    return status


def _output_files(client: Transport, run: Json) -> Iterator[tuple[Json, str, Path]]:
    """Each with the route of its item or step, and its folder."""
    route = f"/runs/{run['id']}"
    for file in client.pages(f"{route}/outputs"):
        yield file, f"{route}/items/{file['index']}", Path(str(file["index"]))
    for step, place in output_folders(run, list(client.pages(f"{route}/steps"))):
        for file in step["outputs"]:
            facts = {"index": None, "step": step["kind"], **file}
            yield facts, f"{route}/steps/{step['number']}", place


def _download(client: Transport, route: str, file: Json, folder: Path, target: Path) -> Path:
    if not target.parent.resolve().is_relative_to(folder.resolve()):
        raise Refused(f"{target} leads out of {folder}; choose an empty folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    response = client.open("GET", f"{route}/outputs/{quote(file['name'])}", {})
    partial, digest = target.with_name(f".{file['sha256'][:16]}.partial"), hashlib.sha256()
    try:
        with partial.open("wb") as copy:
            for chunk in client.chunks(response):
                copy.write(chunk)
                digest.update(chunk)
        if digest.hexdigest() != file["sha256"]:
            owner = file.get("step") or f"item {file['index']}"
            raise NotFound(f"{file['name']} of {owner} is damaged")
        if file["executable"]:
            partial.chmod(partial.stat().st_mode | 0o111)
        return partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
