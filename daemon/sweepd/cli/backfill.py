"""`run --builds`: queues a run for each build, and follows them in turn."""

from collections import Counter

from sweepd.analysis.formats.sheets import text_table
from sweepd.cli.common import Session, Status, note, warn
from sweepd.cli.following import say_how_it_ended, start, wait_out
from sweepd.client._transport import Transport
from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.values import Json


def run_builds(session: Session, body: Json, *, detach: bool) -> Status:
    client = session.client
    queued = start(client, "/backfills", body, _cancel_all)
    entries = [each for each in queued["builds"] if each["run"]]
    for each in queued["builds"]:
        if each["refusal"]:
            warn(f"{BuildLabel.of(each['build'], queued)} is left out: {each['refusal']}")
    status = Status.FAILED if any(each["refusal"] for each in queued["builds"]) else Status.DONE
    if detach:
        session.show(queued, lambda _: "\n".join(str(each["run"]) for each in entries))
        note(_totals(queued))
        return status
    left = dict.fromkeys(each["run"] for each in entries)

    def cancel_the_rest(*_: object) -> None:
        # The last first, or each would start as the one before it ends.
        while left:
            client.post(f"/runs/{left.popitem()[0]}/cancel")

    try:
        for number, each in enumerate(entries, start=1):
            note(f"==> {number} of {len(entries)}: {BuildLabel.of(each['build'], queued).short}")
            run = client.get(f"/runs/{each['run']}")
            ended = wait_out(client, run, cancel_on_interrupt=True, cancel=cancel_the_rest)
            del left[each["run"]]
            each["phase"] = ended["phase"]
            say_how_it_ended(client, ended, run)
    except KeyboardInterrupt:
        client.disconnect()
        cancel_the_rest()
        note("the backfill is cancelled; the same command takes up from here")
        raise
    session.show(queued, _table)
    note(_totals(queued))
    if entries:
        note(f"`sweepd history {ended['sweep']}` shows the figures")
    return status if all(each["phase"] == "succeeded" for each in entries) else Status.FAILED


def _cancel_all(client: Transport, queued: Json) -> None:
    for each in reversed(queued["builds"]):
        if each["run"]:
            client.post(f"/runs/{each['run']}/cancel")


def _standing(entry: Json) -> str:
    if entry["run"]:
        return str(entry.get("phase", "queued"))
    return "refused" if entry["refusal"] else "already in the history"


def _totals(queued: Json) -> str:
    counts = Counter(map(_standing, queued["builds"]))
    return "builds: " + ", ".join(f"{count} {standing}" for standing, count in counts.items())


def _table(queued: Json) -> str:
    labels = (BuildLabel.of(each["build"], queued) for each in queued["builds"])
    rows = [
        [label.short, str(each["run"] or "-"), _standing(each), label.about]
        for label, each in zip(labels, queued["builds"], strict=True)
    ]
    return text_table(["build", "run", "outcome", "commit"], rows, {1})
