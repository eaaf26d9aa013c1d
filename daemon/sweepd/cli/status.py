"""`sweepd status`: how the daemon and all that it looks after stand."""

from collections.abc import Iterator
from datetime import UTC, datetime

from sweepd.analysis.formats.sheets import printable, text_table
from sweepd.cli.common import Session, command
from sweepd.cli.following import tally
from sweepd.model.base.values import Json


@command("status")
def status(session: Session) -> None:
    """Show the daemon, its executors, its watched sweeps, and what is waiting and why."""
    session.show(session.client.get("/status"), lambda found: "\n\n".join(_parts(found)))


def _parts(found: Json) -> Iterator[str]:
    daemon = found["daemon"]
    lines = [f"sweepd {daemon['version']}, pid {daemon['pid']}, {daemon['config'] or 'no config'}"]
    if daemon["autostarted"]:
        lines.append("a command started it, so it fires no triggers; `sweepd serve` does")
    lines += [f"problem: {problem}" for problem in found["problems"]]
    yield "\n".join(printable(line.replace("\n", "; ")) for line in lines)
    executors = [
        [each["name"], each["type"], each["running"], each["queued"], _executor_state(each)]
        for each in found["executors"]
    ]
    yield _table(["executor", "type", "running", "queued", "state"], executors, {2, 3})
    if sweeps := [row for sweep in found["sweeps"] for row in _sweep_rows(sweep)]:
        yield _table(["watched", "trigger", "state"], sweeps, set())
    runs = [
        [
            run["id"],
            run["sweep"],
            run["submitted_by"] or "-",
            tally(run),
            run["reason"] or run["phase"],
        ]
        for run in found["runs"]
    ]
    if not runs:
        yield "no run is under way"
        return
    more = f"\n... and {found['omitted_runs']} more" if found["omitted_runs"] else ""
    yield _table(["run", "sweep", "by", "items", "state"], runs, {0}) + more


def _table(header: list[str], rows: list[list[object]], right: set[int]) -> str:
    cells = ([str(cell).replace("\n", "; ") for cell in row] for row in rows)
    return text_table(header, cells, right)


def _executor_state(executor: Json) -> str:
    states = [executor["error"]] if executor["error"] else []
    if executor["left_over"]:
        states.append(f"batches of ended runs still to be removed: {executor['left_over']}")
    return "; ".join(states) or "no error"


def _sweep_rows(sweep: Json) -> Iterator[list[object]]:
    name = sweep["name"] or sweep["file"]
    if sweep["error"] or not sweep["triggers"]:
        yield [name, "-", f"error: {sweep['error']}" if sweep["error"] else "ready"]
    for trigger in sweep["triggers"]:
        due = trigger["next_poll"] and f"next at {trigger['next_poll'][:19].replace('T', ' ')}Z"
        if due and datetime.fromisoformat(trigger["next_poll"]) <= datetime.now(UTC):
            due = "due, once no run of it is under way"
        state = f"error: {trigger['error']}" if trigger["error"] else due or "armed"
        yield [name, trigger["type"], state]
