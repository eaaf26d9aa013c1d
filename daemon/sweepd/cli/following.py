"""Follows a run to its end: a bar on a terminal, plain lines elsewhere."""

import contextlib
import signal
import sys
import time
from collections.abc import Callable, Iterator

from sweepd.analysis.formats.sheets import printable
from sweepd.analysis.phrases import rough_time, spending
from sweepd.cli.batch import log_tail, show_failures, show_tail
from sweepd.cli.common import Session, Status, note, warn
from sweepd.cli.item_formats import named_tests
from sweepd.cli.steps import reuse_note
from sweepd.client._transport import Transport
from sweepd.model.base.builds import described
from sweepd.model.base.errors import SweepdError
from sweepd.model.base.values import FINAL_PHASES, Json
from sweepd.model.run.kinds import TRAITS

LINE_EVERY_SECONDS = 5


def tally(run: Json) -> str:
    if run["kind"] == "shell":
        return str(run["origin"])
    counts = run["counts"]
    words = [f"{counts['succeeded']} of {counts['total']} succeeded"]
    kinds = {"cached": counts["cached"], "after a retry": run["flaky"]}
    if budget := run.get("budget"):
        words = [spending(budget)]
    elif of_them := ", ".join(f"{count} {kind}" for kind, count in kinds.items() if count):
        words[0] += f" ({of_them})"
    words += [
        f"{counts[name]} {name}" for name in ("failed", "cancelled", "running") if counts[name]
    ]
    return ", ".join(words)


def so_far(run: Json) -> str:
    return str((run.get("budget") or {}).get("so_far", ""))


def _cancel(client: Transport, run: Json) -> None:
    client.post(f"/runs/{run['id']}/cancel")


def start(
    client: Transport,
    route: str,
    body: Json | None = None,
    cancel: Callable[[Transport, Json], None] = _cancel,
) -> Json:
    """Submit. Ctrl-C meanwhile waits for the run's id, so that it can cancel that run."""
    interrupts = []

    def hold(*_: object) -> None:
        interrupts.append(True)
        signal.signal(signal.SIGINT, usual)
        note("cancelling; press Ctrl-C again to leave at once")

    usual = signal.signal(signal.SIGINT, hold)
    try:
        run: Json = client.post(route, body)
    finally:
        signal.signal(signal.SIGINT, usual)
    if interrupts:
        cancel(client, run)
        raise KeyboardInterrupt
    return run


def leave(session: Session, run: Json) -> Status:
    """For `--detach`."""
    for warning in run["warnings"]:
        warn(warning)
    session.show(run, lambda _: str(run["id"]))
    return Status.DONE


def follow(client: Transport, run: Json, *, cancel_on_interrupt: bool) -> Json:
    ended = wait_out(client, run, cancel_on_interrupt=cancel_on_interrupt)
    say_how_it_ended(client, ended, run)
    return ended


def wait_out(
    client: Transport,
    run: Json,
    *,
    cancel_on_interrupt: bool,
    cancel: Callable[[Transport, Json], None] = _cancel,
    watch: Callable[[Json], None] | None = None,
) -> Json:
    """Wait, showing progress. Returns the final record."""
    for warning in run["warnings"]:
        warn(warning)
    try:
        run = _until_ended(client, run, watch)
    except BrokenPipeError:  # as under `| head`
        client.disconnect()
        if cancel_on_interrupt:
            cancel(client, run)
        raise
    except KeyboardInterrupt:
        client.disconnect()
        if not cancel_on_interrupt:
            note(f"run {run['id']} goes on; `sweepd cancel {run['id']}` stops it")
            raise
        cancel(client, run)
        note(f"cancelling run {run['id']}; press Ctrl-C again to stop waiting for that")
        say_how_it_ended(client, _until_ended(client, run), run)
        raise
    return run


def status_of(run: Json) -> Status:
    return Status.DONE if run["phase"] == "succeeded" else Status.FAILED


def _until_ended(client: Transport, run: Json, watch: Callable[[Json], None] | None = None) -> Json:
    """`watch` may print, which would garble a bar on the same terminal."""
    has_bar = sys.stderr.isatty() and not (watch and sys.stdout.isatty())
    with _bar(run) if has_bar else _lines() as show:
        while True:
            if watch:
                watch(run)
            if run["phase"] in FINAL_PHASES:
                return run
            run = client.wait_for_run(run["id"], 0.3)
            show(run)


class _TimeLeft:
    def __init__(self) -> None:
        self._began: tuple[float, int] | None = None

    def seconds(self, run: Json) -> float | None:
        """None until the pace is known, and for a run that chooses its items as it goes."""
        counts, now = run["counts"], time.monotonic()
        left = counts["queued"] + counts["running"]
        # Cache hits cost nothing, so they say nothing of the pace.
        worked = counts["total"] - left - counts["cached"]
        began = self._began = self._began or ((now, worked) if run["phase"] == "running" else None)
        if not began or worked <= began[1] or TRAITS[run["kind"]].is_adaptive:
            return None
        return float(left * (now - began[0]) / (worked - began[1]))


@contextlib.contextmanager
def _lines() -> Iterator[Callable[[Json], None]]:
    last_line, last_reason, last_time = "", "", time.monotonic()
    time_left = _TimeLeft()

    def show(run: Json) -> None:
        nonlocal last_line, last_reason, last_time
        line = "; ".join(
            filter(None, [f"run {run['id']}: {tally(run)}", so_far(run), run["reason"]])
        )
        is_news = run["reason"] not in ("", last_reason)
        is_due = is_news or time.monotonic() - last_time > LINE_EVERY_SECONDS
        seconds = time_left.seconds(run)
        if is_due and line != last_line and run["phase"] not in FINAL_PHASES:
            note(f"{line}; about {rough_time(seconds)} left" if seconds else line)
            last_line, last_reason, last_time = line, run["reason"], time.monotonic()

    yield show


@contextlib.contextmanager
def _bar(first: Json) -> Iterator[Callable[[Json], None]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn(f"run {first['id']}"),
        progress.BarColumn(bar_width=20),
        progress.TaskProgressColumn(),
        progress.TextColumn("ETA {task.fields[eta]}"),
        progress.TextColumn("{task.description}", markup=False),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None, eta="-:--:--")
        time_left = _TimeLeft()

        def show(run: Json) -> None:
            counts, eta = run["counts"], "-:--:--"
            left = counts["queued"] + counts["running"]
            if seconds := round(time_left.seconds(run) or 0):
                eta = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
            text = printable("; ".join(filter(None, [tally(run), so_far(run), run["reason"]])))
            total, done = counts["total"] or None, counts["total"] - left
            if budget := run.get("budget"):
                total, done = 1, budget["share"]
            bar.update(task, total=total, completed=done, description=text, eta=eta)

        yield show


def say_how_it_ended(client: Transport, run: Json, started: Json) -> None:
    """`started` is the record that `wait_out` was given, whose warnings have been shown."""
    for warning in run["warnings"]:
        if warning not in started["warnings"]:
            warn(warning)
    if run["phase"] != "cancelled" and run["kind"] != "external":
        with contextlib.suppress(SweepdError):  # the verdict matters more than these
            if reused := reuse_note(list(client.pages(f"/runs/{run['id']}/steps", limit=1000))):
                note(reused)
        with contextlib.suppress(SweepdError):
            _show_failing_log(client, run)
        with contextlib.suppress(SweepdError):
            _name_tests(client, run)
    for line in [] if TRAITS[run["kind"]].has_answer else described({"build": run["build"]}, run):
        note(line)
    note(f"run {run['id']} {run['phase']}: {tally(run)}")
    if run["reason"] and run["reason"] != run["phase"]:
        note(run["reason"].replace("; [", "\n  [").replace(": [", ":\n  [", 1))


def _failed_step(run: Json) -> str:
    kinds = ("build", "setup", "teardown")
    return next((each for each in kinds if run["reason"].startswith(f"{each} failed")), "")


def _name_tests(client: Transport, run: Json) -> None:
    if (run["counts"]["failed"] or run["flaky"]) and not TRAITS[run["kind"]].is_adaptive:
        results = client.get(f"/runs/{run['id']}/results", limit=1)
        if "tests" in results:
            note(named_tests(results["tests"]))


def _show_failing_log(client: Transport, run: Json) -> None:
    if step := _failed_step(run):
        show_tail(run, step, f"--step {step}", failing_log(client, run))
    elif run["counts"]["failed"]:
        show_failures(client, run)


def failing_log(client: Transport, run: Json) -> list[str]:
    """The last lines of the step that failed, or else of the first such item."""
    route = f"/runs/{run['id']}"
    with contextlib.suppress(SweepdError):
        if step := _failed_step(run):
            return log_tail(client, f"{route}/steps/{step}/log")
        for item in client.get(f"{route}/items", phase="failed", limit=1):
            return log_tail(client, f"{route}/items/{item['index']}/log")
    return []
