"""Commands that print logs and stacks."""

import sys
import time
from collections.abc import Iterator

import click

from sweepd.cli.common import Session, command, note, pairs, phase_option
from sweepd.client._transport import Transport, segment
from sweepd.model.base.builds import BuildLabel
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
@phase_option
def logs(
    session: Session,
    run: str,
    index: int | None,
    attempt: int | None,
    follow: bool,
    step: str | None,
    build: str | None,
    only: tuple[str, ...],
    phase: str | None,
) -> None:
    """Print the bytes that an item printed, secrets masked. With no INDEX, each item's in turn."""
    client = session.client
    route = f"/runs/{client.get(f'/runs/{segment(run)}')['id']}"
    if only and not step:
        raise Refused("--only picks among steps; add --step, or give an item's INDEX")
    if phase and (step or follow or index is not None):
        raise Refused("--phase picks among items as they stand; drop INDEX, --step and --follow")
    if step:
        steps = _steps(client, route, step, build or "", dict(pairs("--only", only)), follow)
        wanted = (
            (f"steps/{s['number']}", {"step": step, "build": s["build"], "params": s["params"]})
            for s in steps
        )
    else:
        indexes = _indexes(client, route, index, phase, follow)
        wanted = ((f"items/{n}", {"index": n}) for n in indexes)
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
    """The steps that the options pick. A run that is followed may not have come to them yet."""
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
            raise NotFound(f"run {run['id']} ran no {kind}" + (f" for {which}" if which else ""))
        if found or not follow:
            break
        time.sleep(FOLLOW_SECONDS)
    for step in found:
        if step["reused_from"]:
            note(f"==> {_title(step, run)}, kept from run {step['reused_from']}")
        elif len(found) > 1:
            note(f"==> {_title(step, run)}")
        yield step


def _title(step: Json, run: Json) -> str:
    words = [step["kind"], BuildLabel.of(step["build"] or "", run).short, label(step["params"])]
    return " ".join(filter(None, words))


def _indexes(
    client: Transport, route: str, index: int | None, phase: str | None, follow: bool
) -> Iterator[int]:
    """A run that is followed may not have made its items yet."""
    after = -1 if index is None else index - 1
    while True:
        run = client.get(route)
        page = client.get(
            f"{route}/items", after=after, phase=phase, limit=1000 if index is None else 1
        )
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
