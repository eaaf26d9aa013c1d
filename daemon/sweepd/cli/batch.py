"""What is said of a run's items: their output, their failures, and where their files are."""

import base64
import sys

from sweepd.cli.common import note
from sweepd.client._transport import Transport
from sweepd.model.base.values import Json, label
from sweepd.model.run.causes import TAIL_BYTES, last_lines

TAIL_LINES = 15
MAX_CAUSES_NAMED = 5
_LINE_WIDTH = 200


class OutputPrinter:
    """Each item's log whole, in the order of the items, as soon as those before it have ended."""

    def __init__(self, client: Transport, run: int) -> None:
        self._client, self._route, self._last = client, f"/runs/{run}", -1

    def __call__(self, run: Json) -> None:
        client, counts = self._client, run["counts"]
        ended = counts["succeeded"] + counts["failed"] + counts["cancelled"]
        while self._last + 1 < ended and (
            logs := client.get(f"{self._route}/logs", after=self._last)
        ):
            for log in logs:
                self._last = log["index"]
                if log["base64"] is not None:
                    sys.stdout.buffer.write(base64.b64decode(log["base64"]))
                    continue
                response = client.open("GET", f"{self._route}/items/{self._last}/log", {})
                sys.stdout.buffer.writelines(client.chunks(response))
            sys.stdout.buffer.flush()


def log_tail(client: Transport, route: str) -> list[str]:
    tail = b""
    for chunk in client.chunks(client.open("GET", route, {"tail": TAIL_BYTES})):
        tail = (tail + chunk)[-TAIL_BYTES:]
    return last_lines(tail, TAIL_LINES)


def show_tail(run: Json, title: str, how: object, lines: list[str]) -> None:
    if lines:
        note(f"the log of {title} ends (`sweepd logs {run['id']} {how}` has it all):")
        note("\n".join(f"  | {line}" for line in lines))


def show_failures(client: Transport, run: Json) -> None:
    """The end of the first one's log, then each cause with its items and their last words."""
    causes, unnamed = client.get(f"/runs/{run['id']}/failures"), run["counts"]["failed"]
    if causes and run["kind"] != "each":  # which has printed every log
        cause = min(causes, key=lambda each: each["items"][0]["index"])
        first, lines = cause["items"][0], cause["log"]
        show_tail(run, f"item {first['index']} {_name(run, first)}".strip(), first["index"], lines)
        if lines and (unnamed == 1 or run["kind"] == "time"):
            return
    for cause in causes[:MAX_CAUSES_NAMED]:
        note(f"{cause['count']:,} failed: {cause['reason'][:_LINE_WIDTH]}")
        for item in cause["items"]:
            parts = [f"item {item['index']}", _name(run, item)]
            parts += [item["reason"]] * (item["reason"] != cause["reason"])
            parts += [f"| {item['said']}"] * bool(item["said"])
            note("  " + "  ".join(part[:_LINE_WIDTH] for part in parts if part))
            unnamed -= 1
    if unnamed:
        note(f"and {unnamed:,} more; `sweepd items {run['id']} --phase failed` lists them all")


def _name(run: Json, item: Json) -> str:
    shown = {"each": "line", "time": "command"}.get(run["kind"])
    return str(item["params"].get(shown, label(item["params"])))


def say_what_is_next(client: Transport, run: Json) -> None:
    number, counts = run["id"], run["counts"]
    if counts["succeeded"] < counts["total"]:
        note(f"`sweepd retry {number}` runs what has not succeeded")
    if counts["succeeded"] and client.get(f"/runs/{number}/outputs", limit=1):
        note(f"`sweepd outputs {number} DIR` writes the output files to DIR")
    elif run["kind"] != "each" and counts["total"]:
        note(
            "it kept no files (`outputs` picks those in $SWEEPD_OUT); "
            f"`sweepd logs {number}` shows what the items printed"
        )
