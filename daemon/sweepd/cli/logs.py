"""Commands that print logs and stacks."""

import sys
import time
from base64 import b64decode
from collections.abc import Iterable, Iterator

import click

from sweepd.cli.common import (
    Session,
    command,
    find_stage,
    item_name,
    note,
    pairs,
    phase_option,
    stage_option,
)
from sweepd.client._transport import Transport, segment
from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.errors import NotFound, Refused
from sweepd.model.base.values import FINAL_PHASES, Json, label
from sweepd.model.run.kinds import TRAITS

FOLLOW_SECONDS = 0.25
_STEPS = ("build", "setup", "teardown")


@command("logs")
@click.argument("run")
@click.argument("index", type=click.IntRange(0), required=False)
@stage_option("Default: every stage; with INDEX, main or else the last stage.")
@click.option("--attempt", type=click.IntRange(0), metavar="N", help="Default: the latest.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing until it ends.")
@click.option("--step", type=click.Choice(_STEPS), help="Those steps' logs instead.")
@click.option("--build", metavar="BUILD", help="With --step: which build's.")
@click.option("--only", multiple=True, metavar="NAME=VALUE", help="With --step: which value's.")
@phase_option
def logs(
    session: Session,
    run: str,
    index: int | None,
    stage: str | None,
    attempt: int | None,
    follow: bool,
    step: str | None,
    build: str | None,
    only: tuple[str, ...],
    phase: str | None,
) -> None:
    """Print the bytes that an item printed, secrets masked. With no INDEX, each item's in turn."""
    client = session.client
    record = client.get(f"/runs/{segment(run)}")
    route = f"/runs/{record['id']}"
    if stage is not None and step:
        raise Refused("a step belongs to no stage; give either --stage or --step")
    if stage in _STEPS and all(each["name"] != stage for each in record["stages"]):
        stage, step = None, stage
    if only and not step:
        raise Refused("--only picks among steps; add --step, or give an item's INDEX")
    if phase and (step or follow or index is not None):
        raise Refused("--phase picks among items as they stand; drop INDEX, --step and --follow")

    def log_at(path: str, of_stage: str | None = None) -> Iterator[bytes]:
        return _log(client, f"{route}/{path}/log", {"stage": of_stage, "attempt": attempt}, follow)

    def log_of(name: str, number: int) -> Iterable[bytes]:
        is_one_of_many = index is None and attempt is None and not follow
        small = small_logs.get(name, number) if is_one_of_many else None
        return log_at(f"items/{number}", name) if small is None else [small]

    found: Iterator[tuple[Json, Iterable[bytes]]]
    if step:
        steps = _steps(client, route, step, build or "", dict(pairs("--only", only)), follow)
        found = (
            (
                {"step": step, "build": s["build"], "params": s["params"]},
                log_at(f"steps/{s['number']}"),
            )
            for s in steps
        )
    else:
        picked, small_logs = (
            _items(client, record, stage, index, phase, follow),
            _SmallLogs(client, route),
        )
        found = (({"stage": name, "index": n}, log_of(name, n)) for name, n in picked)
    if session.wants_json:
        texts = (facts | {"log": b"".join(log).decode(errors="replace")} for facts, log in found)
        session.show_each(texts, lambda _: ())
        return
    for _, log in found:
        for chunk in log:
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()


class _SmallLogs:
    """Fetches the small logs of items that have ended a page at a time, and not one by one."""

    def __init__(self, client: Transport, route: str) -> None:
        self._client, self._route = client, route
        self._page: dict[tuple[str, int], str | None] = {}

    def get(self, stage: str, index: int) -> bytes | None:
        """Returns None if the log has to be asked for by itself."""
        if (stage, index) not in self._page:
            listed = self._client.get(f"{self._route}/logs", stage=stage, after=index - 1)
            self._page = {(stage, each["index"]): each["base64"] for each in listed}
        text = self._page.get((stage, index))
        return None if text is None else b64decode(text)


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


def _items(
    client: Transport,
    run: Json,
    stage: str | None,
    index: int | None,
    phase: str | None,
    follow: bool,
) -> Iterator[tuple[str, int]]:
    """The stage and index of each item that the options pick."""
    route = f"/runs/{run['id']}"
    if index is not None:
        name = find_stage(run, stage)["name"]
        if follow:
            _await_item(client, route, name, index)
        yield name, index
        return
    for each in run["stages"] if stage is None else [find_stage(run, stage)]:
        name = each["name"]
        if follow:
            found = _as_they_come(client, route, name)
        else:
            found = client.pages(f"{route}/items", stage=name, phase=phase)
        for item in found:
            if run["counts"]["total"] <= 1 and follow:  # it may have grown
                run = client.get(route)
            if run["counts"]["total"] > 1:
                note(f"==> {item_name(run, name, item['index'])} {label(item['params'])}")
            yield name, item["index"]


def _as_they_come(client: Transport, route: str, stage: str) -> Iterator[Json]:
    """A stage's items in order. A large stage that was cancelled may have gaps between them."""
    index = 0
    while item := _await_item(client, route, stage, index):
        yield item
        index += 1
    yield from client.pages(f"{route}/items", stage=stage, after=index)


def _await_item(client: Transport, route: str, stage: str, index: int) -> Json | None:
    """An item, once the run has made it, or None if its stage ends without it."""
    has_ended = False
    while True:
        try:
            return dict(client.get(f"{route}/items/{index}", stage=stage))
        except NotFound:
            if has_ended:
                return None
        run = client.get(route)
        # With several builds, a stage that has ended may run again for the next.
        deciding = run if TRAITS[run["kind"]].has_two_builds else find_stage(run, stage)
        has_ended = deciding["phase"] in FINAL_PHASES
        if not has_ended:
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
