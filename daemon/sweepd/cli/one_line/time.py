"""`sweepd time`: which of some commands is fastest."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from sweepd.cli.answers import report_answer
from sweepd.cli.common import Session, Status, cancel_on_term_option, command, note, warn
from sweepd.cli.following import follow
from sweepd.cli.one_line.shell_text import needs_shell
from sweepd.cli.one_line.submitting import files_named_in, place_options, submit
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json
from sweepd.model.run.kinds import MAX_COMMANDS

_DEFAULT_TIME = "10s"
_MAX_RACE_RUNS = 100_000


@command("time")
@click.argument("commands", metavar="CMD...", nargs=-1, required=True)
@click.option("--runs", "-r", type=click.IntRange(1), metavar="N", help="Exactly N runs of each.")
@click.option(
    "--warmup", "-w", type=click.IntRange(0), metavar="N", help="Untimed runs of each, first."
)
@click.option(
    "--prepare", "-p", multiple=True, metavar="CMD", help="Before each run. One, or one for each."
)
@click.option(
    "--parameter-list",
    "-L",
    "lists",
    nargs=2,
    multiple=True,
    metavar="NAME VALUES",
    help="Put each of these values, which commas part, in place of {NAME}.",
)
@click.option("--max-time", metavar="DURATION", help="Default: 10s, or none with --runs.")
@click.option("--min-effect", metavar="SHARE", help="Less counts as the same. Default: 2%.")
@click.option("--duet", is_flag=True, help="Run two at once on one core, and judge CPU time.")
@click.option("--metric", type=click.Choice(["wall_time", "cpu_time", "max_rss", "instructions"]))
@place_options
@cancel_on_term_option
def time(
    session: Session,
    *,
    commands: Sequence[str],
    runs: int | None,
    warmup: int | None,
    prepare: Sequence[str],
    lists: Sequence[tuple[str, str]],
    max_time: str | None,
    min_effect: str | None,
    duet: bool,
    metric: str | None,
    executor: str | None,
    image: str | None,
    save: Path | None,
) -> Status:
    """Run commands in turns until it is clear which is fastest.

    \b
      sweepd time 'gzip -c big' 'zstd -c big'
      sweepd time -L level 1,6,9 'gzip -{level} -c big'
    """
    rows = _candidates(commands, prepare, lists)
    texts = [row["command"] for row in rows]
    if shelled := [text for text in texts if needs_shell(text)]:
        note(f"`{shelled[0]}` needs a shell, so each command is timed with `sh -c` around it")
    if duet and save:
        warn(f"a file cannot ask for duets, so {save} runs the commands in turn")
    sends_files = executor and not session.client.url
    before = _preparing(warmup or 0, has_shell=bool(shelled), is_remote=bool(executor))
    keys = {
        "command": ["sh", "-c", "${{ command }}"] if shelled else ["${{ command.words }}"],
        "executor": executor,
        "image": image,
        "inputs": files_named_in(texts, is_far=True) or None if sends_files else None,
        "discard_output": True,
        "warmup": None if prepare else warmup,
        "objective": metric or ("cpu_time" if duet else None),
        "steps": {"before": before} if prepare else None,
        "repetitions": runs,
        "race": _race(runs, len(rows), max_time),
        "candidates": {"command": rows if len(rows[0]) > 1 else texts},
    }
    options = {"duet": duet or None, "max_time": max_time, "min_effect": min_effect}
    started = submit(session, "time", keys, save, **options)
    return report_answer(session, follow(session.client, started, cancel_on_interrupt=True))


def _race(runs: int | None, commands: int, max_time: str | None) -> Json:
    """Return the `[race]` table, with which a saved file runs in the same way as `time`."""
    race = {"until": "order", "max_runs": _MAX_RACE_RUNS}
    if runs:
        race["max_runs"] = min(runs * commands, _MAX_RACE_RUNS)
    if max_time or not runs:
        race["max_time"] = max_time or _DEFAULT_TIME
    return race


def _preparing(warmups: int, *, has_shell: bool, is_remote: bool) -> str:
    """Return the script that prepares a timed run.

    A sweep's own warm-ups share one `before` with the timed run, and would use up what it made
    ready. So this script runs them itself, each after a preparation of its own.
    """
    prepare = 'sh -c "$prepare"'
    if not warmups:
        return prepare
    run = 'sh -c "$command"' if has_shell else 'sh -c "exec $command"'
    # A remote run may land on a host that no earlier one has warmed.
    is_due = "" if is_remote else '[ "$SWEEPD_REPETITION" = 0 ] && '
    return (
        f"sweepd_left={warmups}\n"
        f'while {is_due}[ "$sweepd_left" -gt 0 ]; do\n'
        f"  {prepare}\n"
        f"  {run} >/dev/null\n"
        "  sweepd_left=$((sweepd_left - 1))\n"
        "done\n"
        f"{prepare}\n"
    )


def _candidates(
    commands: Sequence[str], prepare: Sequence[str], lists: Sequence[tuple[str, str]]
) -> list[Json]:
    values = {f"{{{name}}}": _values(text) for name, text in lists}
    if len(values) < len(lists):
        raise Refused("-L: a name is given twice; put all its values in one list")
    for mark in values:
        if not any(mark in text for text in (*commands, *prepare)):
            raise Refused(f"-L {mark[1:-1]}: no command has {mark}; add it")
    if len(prepare) not in (0, 1, len(commands)):
        raise Refused(f"--prepare: give it once, or once for each of the {len(commands)} commands")
    rows: list[Json] = []
    for text, before in zip(commands, itertools.cycle(prepare or [""])):
        own = {mark: each for mark, each in values.items() if mark in text or mark in before}
        if len(rows) + math.prod(map(len, own.values())) > MAX_COMMANDS:
            raise Refused(f"time takes at most {MAX_COMMANDS} commands; use a sweep with [race]")
        rows += _filled({"command": text} | ({"prepare": before} if prepare else {}), own)
    if len({row["command"] for row in rows}) < len(rows):  # an axis cannot hold a value twice
        rows = [row | {"number": number} for number, row in enumerate(rows, start=1)]
    return rows


def _values(text: str) -> list[str]:
    return [value.replace("\\,", ",") for value in re.split(r"(?<!\\),", text)]


def _filled(row: dict[str, str], values: dict[str, list[str]]) -> Iterator[Json]:
    marks = re.compile("|".join(map(re.escape, values)) or "(?!)")

    def fill(text: str, value_of: dict[str, str]) -> str:
        return marks.sub(lambda mark: value_of[mark[0]], text)

    for chosen in itertools.product(*values.values()):
        yield {key: fill(text, dict(zip(values, chosen, strict=True))) for key, text in row.items()}
