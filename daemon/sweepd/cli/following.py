"""Follows a run to its end, showing progress, and then says how it ended and what failed."""

import base64
import contextlib
import signal
import sys
import time
from collections.abc import Callable, Iterator

from sweepd.analysis.phrases import rough_time, spending
from sweepd.analysis.sheets import Style, markdown_text, printable
from sweepd.cli.common import Session, Status, has_stages, item_name, note, warn
from sweepd.client._transport import Transport
from sweepd.model.base.builds import described
from sweepd.model.base.errors import SweepdError
from sweepd.model.base.values import FINAL_PHASES, Json, label
from sweepd.model.run.causes import TAIL_BYTES, last_lines
from sweepd.model.run.kinds import TRAITS

LINE_EVERY_SECONDS = 5
TESTS_TO_PRINT = 50
TAIL_LINES = 15
MAX_CAUSES_NAMED = 5
_LINE_WIDTH = 200


def tally(run: Json) -> str:
    """How a run's items stand, such as `3 of 5 succeeded, 2 running`."""
    if run["kind"] == "shell":
        return str(run["origin"])
    counts = run["counts"]
    done = spending(run["budget"]) if run["budget"] else _successes(counts, run["flaky"])
    return ", ".join([done, *_others(counts)])


def stage_tally(stage: Json) -> str:
    """How a stage stands. Its items may not be known until an earlier stage has ended."""
    counts = stage["counts"]
    if not counts["total"]:
        return "no items" if stage["phase"] in FINAL_PHASES else "no items yet"
    return ", ".join([_successes(counts), *_others(counts)])


def _successes(counts: Json, flaky: int = 0) -> str:
    text = f"{counts['succeeded']} of {counts['total']} succeeded"
    kinds = {"cached": counts["cached"], "after a retry": flaky}
    of_them = ", ".join(f"{count} {kind}" for kind, count in kinds.items() if count)
    return f"{text} ({of_them})" if of_them else text


def _others(counts: Json) -> list[str]:
    return [f"{counts[name]} {name}" for name in ("failed", "cancelled", "running") if counts[name]]


def so_far(run: Json) -> str:
    return str(run["budget"]["so_far"]) if run["budget"] else ""


def _progress_text(run: Json) -> str:
    stages = [
        f"{stage['name']} {stage['counts']['succeeded']}/{stage['counts']['total'] or '-'}"
        for stage in run["stages"]
        if has_stages(run)
    ]
    # While it builds, a run may not know its items yet.
    counted = tally(run) if run["counts"]["total"] or run["kind"] == "shell" else ""
    parts = [counted, ", ".join(stages), so_far(run), run["reason"]]
    return "; ".join(filter(None, parts)) or str(run["phase"])


def _cancel(client: Transport, run: Json) -> None:
    client.post(f"/runs/{run['id']}/cancel")


def start(
    client: Transport,
    route: str,
    body: Json | None = None,
    cancel: Callable[[Transport, Json], None] = _cancel,
) -> Json:
    """Submit a run. Ctrl-C meanwhile waits for the run's id, so that it can cancel that run."""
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
    """Print a run's id and leave it running, for `--detach`."""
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
    """Wait for a run while showing its progress, and return its final record."""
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
    """Poll a run until it ends. A `watch` may print, so it gets no bar on the same terminal."""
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
        """The time left, or None until the pace is known or if the run chooses its own items."""
        counts, now = run["counts"], time.monotonic()
        left = counts["queued"] + counts["running"]
        # Cache hits cost nothing, so they say nothing of the pace.
        worked = counts["total"] - left - counts["cached"]
        began = self._began = self._began or ((now, worked) if run["phase"] == "running" else None)
        if not began or worked <= began[1] or TRAITS[run["kind"]].is_adaptive:
            return None
        if has_stages(run):  # the pace of one stage says nothing of the next
            return None
        return float(left * (now - began[0]) / (worked - began[1]))


@contextlib.contextmanager
def _lines() -> Iterator[Callable[[Json], None]]:
    last_line, last_reason, last_time = "", "", time.monotonic()
    time_left = _TimeLeft()

    def show(run: Json) -> None:
        nonlocal last_line, last_reason, last_time
        line = f"run {run['id']}: {_progress_text(run)}"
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
            text = printable(_progress_text(run))
            total, done = counts["total"] or None, counts["total"] - left
            if budget := run["budget"]:
                total, done = 1, budget["share"]
            bar.update(task, total=total, completed=done, description=text, eta=eta)

        yield show


def say_how_it_ended(client: Transport, run: Json, started: Json) -> None:
    """Report on an ended run. The warnings in `started`, its first record, have been shown."""
    for warning in run["warnings"]:
        if warning not in started["warnings"]:
            warn(warning)
    if run["phase"] != "cancelled" and run["kind"] != "external":
        with contextlib.suppress(SweepdError):  # the verdict matters more than these
            if reused := _reuse_note(list(client.pages(f"/runs/{run['id']}/steps", limit=1000))):
                note(reused)
        with contextlib.suppress(SweepdError):
            _show_failing_log(client, run)
        with contextlib.suppress(SweepdError):
            _name_tests(client, run)
    for line in [] if TRAITS[run["kind"]].has_answer else described({"build": run["build"]}, run):
        note(line)
    for stage in run["stages"] if has_stages(run) else ():
        note(f"stage {stage['name']} {stage['phase']}: {stage_tally(stage)}")
    note(f"run {run['id']} {run['phase']}: {tally(run)}")
    if run["reason"] and run["reason"] != run["phase"]:
        note(run["reason"].replace("; [", "\n  [").replace(": [", ":\n  [", 1))


def _failed_step(client: Transport, run: Json) -> Json | None:
    """The step that made the run fail, if one did."""
    if run["phase"] != "failed":
        return None
    for step in client.pages(f"/runs/{run['id']}/steps", limit=1000):
        outcome = step["attempts"][-1]["outcome"] if step["attempts"] else None
        if step["kind"] == "teardown":
            is_decisive = not run["counts"]["failed"]
        else:
            is_decisive = run["kind"] != "bisect"  # which passes over a commit that is broken
        if is_decisive and outcome not in (None, "succeeded", "cancelled"):
            return dict(step)
    return None


def _name_tests(client: Transport, run: Json) -> None:
    if TRAITS[run["kind"]].is_adaptive:
        return
    for stage in run["stages"]:
        if stage["counts"]["failed"] or run["flaky"]:
            results = client.get(f"/runs/{run['id']}/results", limit=1, stage=stage["name"])
            if "tests" in results:
                heading = f"In stage {stage['name']}:\n" if has_stages(run) else ""
                note(heading + named_tests(results["tests"]))


def _show_failing_log(client: Transport, run: Json) -> None:
    if step := _failed_step(client, run):
        lines = _log_tail(client, f"/runs/{run['id']}/steps/{step['number']}/log")
        _show_tail(run, step["kind"], f"--step {step['kind']}", lines)
    elif run["counts"]["failed"]:
        _show_failures(client, run)


def failing_log(client: Transport, run: Json) -> list[str]:
    """The last lines of the log of the step that failed, or else of the first failed item."""
    route = f"/runs/{run['id']}"
    with contextlib.suppress(SweepdError):
        if step := _failed_step(client, run):
            return _log_tail(client, f"{route}/steps/{step['number']}/log")
        for item in client.get(f"{route}/items", phase="failed", limit=1):
            return _log_tail(client, f"{route}/items/{item['index']}/log", item["stage"])
    return []


def named_tests(tests: Json, style: Style = "table") -> str:
    escape, bullet = (markdown_text, "- ") if style == "markdown" else (printable, "  ")
    lines = []
    for kind in ("failed", "flaky"):
        if found := tests[kind]:
            lines += ["", f"{kind.capitalize()} tests ({len(found)}):"]
            lines += [bullet + escape(_test_line(test)) for test in found[:TESTS_TO_PRINT]]
    if max(len(tests["failed"]), len(tests["flaky"])) > TESTS_TO_PRINT or not tests["is_whole"]:
        lines += ["", "There may be more; `sweepd results RUN --format junit` has them all."]
    return "\n".join(lines[1:])


def _test_line(test: Json) -> str:
    name = ".".join(filter(None, [test["classname"], test["name"]]))
    where = f"item {test['index']} {label(test['params'])}".strip()
    return ": ".join(filter(None, [f"{name} ({where})", test["message"]]))


class OutputPrinter:
    """Prints each item's log whole, in order, as soon as the items before it have ended."""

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


def _log_tail(client: Transport, route: str, stage: str | None = None) -> list[str]:
    tail = b""
    for chunk in client.chunks(client.open("GET", route, {"tail": TAIL_BYTES, "stage": stage})):
        tail = (tail + chunk)[-TAIL_BYTES:]
    return last_lines(tail, TAIL_LINES)


def _show_tail(run: Json, title: str, how: str, lines: list[str]) -> None:
    if lines:
        note(f"the log of {title} ends (`sweepd logs {run['id']} {how}` has it all):")
        note("\n".join(f"  | {line}" for line in lines))


def _show_failures(client: Transport, run: Json) -> None:
    """Print the end of the first failed item's log, then each cause with its items."""
    causes, unnamed = client.get(f"/runs/{run['id']}/failures"), run["counts"]["failed"]
    if causes and run["kind"] != "each":  # which has printed every log
        order = [stage["name"] for stage in run["stages"]]
        cause = min(causes, key=lambda c: (order.index(c["stage"]), c["items"][0]["index"]))
        first, lines = cause["items"][0], cause["log"]
        title = f"{item_name(run, cause['stage'], first['index'])} {_name(run, first)}".strip()
        flag = f" --stage {cause['stage']}" if has_stages(run) else ""
        _show_tail(run, title, f"{first['index']}{flag}", lines)
        if lines and (unnamed == 1 or run["kind"] == "time"):
            return
    for cause in causes[:MAX_CAUSES_NAMED]:
        note(f"{cause['count']:,} failed: {cause['reason'][:_LINE_WIDTH]}")
        if unread := cause.get("unread"):
            note(f"  the logs of {unread:,} could not be read, so their causes may differ")
        for item in cause["items"]:
            parts = [item_name(run, cause["stage"], item["index"]), _name(run, item)]
            if item["reason"] != cause["reason"]:
                parts.append(item["reason"])
            if item["said"]:
                parts.append(f"| {item['said']}")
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


def _reuse_note(steps: list[Json]) -> str:
    builds = [step for step in steps if step["kind"] == "build"]
    reused = [step["reused_from"] for step in builds if step["reused_from"]]
    if not reused:
        return ""
    makers = sorted(set(reused))
    runs = f"{'runs' if makers[1:] else 'run'} {', '.join(map(str, makers[:5]))}"
    what = "the build" if len(builds) == 1 else f"{len(reused)} of {len(builds)} builds"
    return f"reused {what}, kept from {runs}{' and more' if makers[5:] else ''}"
