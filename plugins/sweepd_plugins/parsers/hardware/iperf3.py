"""iperf3."""

import re
from collections.abc import Iterator
from typing import Any

from sweepd.plugin import Figure, Log, Metric, ParseError, Parser
from sweepd_plugins.parsers._figures import (
    binary,
    by_name,
    count,
    seconds,
    with_primary,
)
from sweepd_plugins.parsers._reading import UNREAD, Scan, json_or_text, quoted

FIGURES = by_name(
    Figure("receiver_bitrate", "bits/s", "higher", "What arrived, over all streams"),
    Figure("sender_bitrate", "bits/s", "higher", "What was sent, over all streams"),
    Figure("receiver_bytes", "bytes", "higher", "Bytes that arrived"),
    Figure("sender_bytes", "bytes", "higher", "Bytes sent"),
    count("retransmits", "lower", "TCP: segments sent again"),
    seconds("jitter", "UDP: jitter at the receiver"),
    Figure("loss", "ratio", "lower", "UDP: datagrams lost"),
    Figure("local_cpu", "ratio", "lower", "JSON only: CPU use on this host"),
    Figure("remote_cpu", "ratio", "lower", "JSON only: CPU use on the other"),
)
_FAILS = r'.*iperf3: (?:error|interrupt|the \w+ has)|\{"event": ?"error"'


def _checked(metrics: list[Metric]) -> list[Metric]:
    received = [metric.value for metric in metrics if metric.name == "receiver_bytes"]
    if not received or not all(received):
        raise ParseError("nothing reached the receiver")
    # What the other side did not report is printed as zero.
    kept = [m for m in metrics if m.value or not m.name.startswith(("sender_", "remote_"))]
    return with_primary(kept, "receiver_bitrate")


def _from_json(documents: Iterator[Any]) -> Iterator[Metric]:
    streaming = False
    for document in documents:
        if "event" in document:
            streaming = document["event"] != "end"
            if not streaming:
                yield from _json_totals(document["data"])
        elif "intervals" in document:
            if "error" in document:
                raise ParseError(f"the run failed: {quoted(document['error'])}")
            yield from _json_totals(document["end"])
    if streaming:
        raise ParseError("the log is cut off before the totals")


def _json_totals(end: Any) -> list[Metric]:
    directions: dict[str, dict[str, str]] = {"": {}}
    if "sum_sent_bidir_reverse" in end:
        directions = {"": {"direction": "forward"}, "_bidir_reverse": {"direction": "reverse"}}
    metrics = []
    for suffix, labels in directions.items():
        sent = end.get(f"sum_sent{suffix}") or end["sum"]
        received = end.get(f"sum_received{suffix}") or _less_losses(sent)
        for side, totals in (("receiver", received), ("sender", sent)):
            metrics.append(FIGURES[f"{side}_bitrate"].of(totals["bits_per_second"], "", labels))
            metrics.append(FIGURES[f"{side}_bytes"].of(totals["bytes"], "", labels))
        if "retransmits" in sent:
            metrics.append(FIGURES["retransmits"].of(sent["retransmits"], "", labels))
        if "jitter_ms" in received:
            metrics.append(FIGURES["jitter"].of(received["jitter_ms"], "ms", labels))
            metrics.append(FIGURES["loss"].of(received["lost_percent"], "%", labels))
    if cpu := end.get("cpu_utilization_percent"):
        metrics.append(FIGURES["local_cpu"].of(cpu["host_total"], "%"))
        metrics.append(FIGURES["remote_cpu"].of(cpu["remote_total"], "%"))
    return _checked(metrics)


def _less_losses(sent: Any) -> Any:
    """Take the losses off a UDP test's total, which older versions give at the sender's rate."""
    kept = 1 - sent["lost_percent"] / 100
    return sent | {key: sent[key] * kept for key in ("bits_per_second", "bytes")}


# --title and --timestamps put text before each line.
_LINES = {
    "total": r"[^\[]*\[(?: *\d+|SUM)\](?:\[(\w\w)-\w\])? +\S+ +sec +(\S+ \S+) +(\S+ \S+/sec) "
    r"(.*)\b(sender|receiver)$",
    UNREAD: r".*\] +\S+ +sec .* (?:sender|receiver)$",
    "server": ".*Server output:$",
}


def _from_text(log: Log) -> Iterator[Metric]:
    totals: dict[tuple[str, str], re.Match[str]] = {}
    of_client = False
    for kind, match in Scan(log, _LINES, ".*Connecting to host ", r".*iperf Done\.", _FAILS):
        if kind in ("start", "server"):
            of_client = kind == "start"
        elif kind == "total" and of_client:
            # With several streams their sum comes last.
            totals[match[1], match[5]] = match
        elif kind == "end" and totals:
            yield from _checked([metric for row in totals.values() for metric in _read_total(row)])
            totals = {}


def _read_total(row: re.Match[str]) -> Iterator[Metric]:
    role, amount, bitrate, rest, side = row.groups()
    labels = {"direction": "forward" if role == "TX" else "reverse"} if role else {}
    yield FIGURES[f"{side}_bitrate"].of(binary(bitrate), "", labels)
    yield FIGURES[f"{side}_bytes"].of(binary(amount), "", labels)
    if datagrams := re.match(r" *(\S+) ms +\S+ +\((\S+%)\)", rest):
        if side == "receiver":
            yield FIGURES["jitter"].of(datagrams[1], "ms", labels)
            yield FIGURES["loss"].of(datagrams[2], "", labels)
    elif rest.strip():
        yield FIGURES["retransmits"].of(rest, "", labels)


PARSER = Parser(
    name="iperf3",
    parse=json_or_text('"start"', _from_json, _from_text, _FAILS),
    clues=["iperf", "Connecting to", "/sec", "Server output", '"start"', '"event"'],
    figures=[*FIGURES.values()],
    description="It reads the client's text, `--json` or `--json-stream`. With `--bidir`, the "
    "label `direction` is `forward` or `reverse`. A run in which nothing arrived is "
    "an error. The primary is `receiver_bitrate`.",
)
