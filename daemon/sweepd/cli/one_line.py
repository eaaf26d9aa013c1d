"""`sweepd time` and `sweepd each`, which make a sweep from a command line and run it."""

import codecs
import itertools
import math
import os
import re
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from sweepd.cli.answers import report_answer
from sweepd.cli.common import (
    Session,
    Status,
    caller_env,
    cancel_on_term_option,
    command,
    note,
    waiting_options,
    warn,
)
from sweepd.cli.following import follow, leave, start
from sweepd.model.base.errors import Refused
from sweepd.model.base.files import MAX_TOML_BYTES, toml_text
from sweepd.model.base.values import Json
from sweepd.model.run.kinds import MAX_COMMANDS

_QUOTED = re.compile(r"""\\.|'[^']*'|"((?:\\.|[^"\\])*)\"""", re.S)
_SYNTAX = re.compile(r"[|&;<>()$`*?\[\n]|(?<!\S)[~#!]|\{\S*(,|\.\.)\S*\}|^\s*\w+=")
_BUILT_IN = (
    *(".", ":", "alias", "cd", "command", "eval", "exec", "exit", "export", "read", "set"),
    *("source", "time", "trap", "type", "ulimit", "umask", "unset", "wait"),
)
SHELLS = ("sh", "bash", "dash", "ash", "ksh", "mksh", "zsh")
FLAG_WITH_VALUE = r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file"
CODE_FLAG = r"-[a-zA-Z]*c[a-zA-Z]*"
_FLAGS = rf"(?:\s+(?:(?:{FLAG_WITH_VALUE})\s+\S+|[-+][\w-]*))*"
_INNER_SHELL = re.compile(
    rf"(?<![\w.-])(?:{'|'.join(SHELLS)}){_FLAGS}\s+{CODE_FLAG}{_FLAGS}\s+"
    r"""((?:'[^']*'|"(?:\\.|[^"\\])*"|[^\s'";&|])+)"""
)


def needs_shell(text: str) -> bool:
    def what_stays_live(quoted: re.Match[str]) -> str:
        inside = re.sub(r"\\[^$`\n]", "", quoted[1] or "")
        return "$" if re.search("[$`]", inside) or quoted[0] == "\\\n" else "-"

    if _SYNTAX.search(_QUOTED.sub(what_stays_live, text)):
        return True
    first = words(text)[0]
    return first in _BUILT_IN and not shutil.which(first)


def words(text: str) -> list[str]:
    try:
        found = shlex.split(text)
    except ValueError as error:
        raise Refused(f"{text}: {str(error).lower()}; fix its quotes") from None
    if not found or not found[0]:
        raise Refused("a command is empty; name a program")
    return found


def with_variables(script: str, names: Mapping[str, str]) -> str:
    """Each mark becomes the variable that `names` gives it, quoted to suit where it stands."""
    marks = "|".join(map(re.escape, names))
    if any(re.search(marks, code) for code in _INNER_SHELL.findall(script)):
        raise Refused(
            "the inner shell would run each line as code; pass it as an argument, "
            """as in sh -c 'cat "$1"' sh {}"""
        )
    inside = [""]
    """The quotes, brackets and comments that are open."""
    has_document = is_in_document = False

    def step(found: re.Match[str]) -> str:
        nonlocal has_document, is_in_document
        token, quote = found[0], inside[-1]
        if token == "\n":
            is_in_document = has_document
        if token in names and is_in_document:
            raise Refused(
                f"{token} cannot stand in or after a here-document; "
                f"begin with a line such as x={token}, and write $x there"
            )
        if quote == "#":
            if token == "\n":
                inside.pop()
            return token
        if token in names:
            variable = f"${{{names[token]}}}"
            return {'"': variable, "'": f"'\"{variable}\"'"}.get(quote, f'"{variable}"')
        if quote == "'":
            if token in ("'", "\\'"):
                inside.pop()
        elif token == {"(": ")"}.get(quote, quote):
            inside.pop()
        elif token in ("$(", "`") or (token in ("'", '"', "(", "#") and quote != '"'):
            inside.append(token[-1])
        elif token == "<<" and quote != '"':
            has_document = True
        return token

    comment, document = r"(?<![^\s;&|])#", r"""(?<!<)<<(?=-?\s*['"\\]?[A-Za-z_])"""
    return re.sub(rf"""{marks}|\\['"`$()\\]|\$\(|['"`()\n]|{comment}|{document}""", step, script)


_WORD = r"""'[^']*'|"[^"]*"|[^\s'"<>|;&=()]+"""
TOO_LARGE = (
    f"the sweep would pass the limit of {MAX_TOML_BYTES // 2**20} MiB; save the lines in a file, "
    'and run a sweep with matrix.line = { lines = "FILE" }'
)


def place_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option("--save", type=click.Path(path_type=Path), help="Also write the sweep file."),
        click.option("--image", metavar="IMAGE", help="For an executor that runs containers."),
        click.option("--executor", metavar="NAME", help="One from the config. Default: local."),
    ):
        function = option(function)
    return function


def is_near(path: str) -> bool:
    """Whether a path is in or below this folder, so that it can go with a remote job."""
    return not os.path.normpath(path).startswith(("/", "../"))


def files_named_in(texts: Iterable[str], *, is_far: bool) -> list[str]:
    """The files that commands seem to read. What follows `>` is written, and so is left out."""
    named = []
    for text in texts:
        read = re.sub(rf">\s*(?:{_WORD})", "", text)
        named += [text, *(word.strip("'\"") for word in re.findall(_WORD, read))]
    fitting = filter(is_near, named) if is_far else named
    return [word for word in dict.fromkeys(fitting) if os.path.isfile(word) and "${{" not in word]


def submit(session: Session, mode: str, keys: Json, save: Path | None, **options: object) -> Json:
    """Start a run of a sweep with these keys. Keys and options that are None are left out."""
    text = toml_text({key: value for key, value in keys.items() if value is not None}, mode)
    try:
        content = text.encode()
    except UnicodeEncodeError:
        raise Refused("the command is not UTF-8; put it in a script, and name that") from None
    if len(content) > MAX_TOML_BYTES:
        raise Refused(TOO_LARGE)
    if save:
        save.write_bytes(content)
        note(
            f"wrote {save}; `sweepd run` gives its items only a few variables, so add any to [env]"
        )
        if save.absolute().parent.resolve() != Path.cwd():
            warn(f"its items will start in {save.absolute().parent}, not here")
    body = {name: value for name, value in options.items() if value is not None}
    body |= {"mode": mode, "text": text, "env": caller_env(session)}
    body["path"] = mode if session.client.url else str(Path.cwd() / mode)
    return start(session.client, "/runs", body)


# GNU parallel's marks, each with the parameter that takes its place.
_NAMES = {
    "{}": "line",
    "{.}": "line_root",
    "{/}": "line_name",
    "{//}": "line_folder",
    "{/.}": "line_stem",
    "{#}": "line_number",
}
_PARTS: dict[str, Callable[[str], str]] = {
    "line_root": lambda line: os.path.splitext(line)[0],
    "line_name": os.path.basename,
    "line_folder": lambda line: os.path.dirname(line) or ".",
    "line_stem": lambda line: os.path.splitext(os.path.basename(line))[0],
}
_MARK = re.compile("|".join(map(re.escape, _NAMES)))


@command("each")
@click.argument("argv", metavar="-- CMD...", nargs=-1, required=True)
@click.option("--null", "-0", is_flag=True, help="NULs end the lines, as from find -print0.")
@click.option("--jobs", "-j", type=click.IntRange(1), metavar="N", help="Most items at once.")
@click.option("--cache", is_flag=True, help="Skip a line that succeeded, if nothing has changed.")
@place_options
@waiting_options
def each(
    session: Session,
    *,
    argv: Sequence[str],
    null: bool,
    jobs: int | None,
    cache: bool,
    executor: str | None,
    image: str | None,
    save: Path | None,
    detach: bool,
) -> Status:
    """Run CMD for each line of standard input, with the line in place of {} or at the end.

    \b
      find . -name '*.wav' | sweepd each -- flac {}
      ls *.log | sweepd each -- 'gzip -c {} > {.}.gz'
    """
    from sweepd.cli.running import wait_and_report  # `time` starts faster without it

    keys = _command(argv, "sh" if executor or not shutil.which("bash") else "bash")
    if not (lines := _read_lines(null)):
        note("standard input has no lines, so nothing ran")
        return Status.DONE
    has_inputs = bool(cache or executor) and not session.client.url
    used = {_NAMES[mark] for word in argv for mark in _MARK.findall(word)} - {"line"}
    rows = _rows(lines, used, has_inputs=has_inputs, is_far=executor is not None and not cache)
    own = files_named_in(argv, is_far=executor is not None)
    keys |= {
        "executor": executor,
        "image": image,
        "parallelism": jobs,
        "inputs": ["${{ line_file.words }}", *own] if has_inputs else None,
        "optional_outputs": ["**"],
        # The same line means another thing in another folder.
        "cache": {"version": os.getcwd()} if cache else None,
        "matrix": {"line": rows if len(rows[0]) > 1 else lines},
    }
    started = submit(session, "each", keys, save)
    return leave(session, started) if detach else wait_and_report(session, started, is_mine=True)


# Flags after the program's name are its own, even without `--`.
each.allow_interspersed_args = False


def _command(argv: Sequence[str], shell: str) -> Json:
    """The sweep's command. A shell is handed a variable's name, and never the line."""
    if len(argv) == 1 and not shutil.which(argv[0]):
        if needs_shell(_MARK.sub("x", argv[0])):
            is_placed = _MARK.search(argv[0]) or re.search(r"\$\{?line\b", argv[0])
            argv = [shell, "-c", argv[0] if is_placed else _with_last_word(argv[0])]
            return _argument_list(argv, appends=False)
        argv = words(argv[0])
    return _argument_list(argv, appends=not any(map(_MARK.search, argv)))


def _with_last_word(script: str) -> str:
    """Add the line as a last word. After `;` it would be a command, and after `#` be lost."""
    whole = f"{script.rstrip()} {{}}"
    if re.search(r"(?<!\\)[;&|]\s*$", script) or with_variables(whole, _NAMES) == whole:
        raise Refused("the line cannot go at the end of this command; put {} where it belongs")
    return whole


def _argument_list(argv: Sequence[str], *, appends: bool) -> Json:
    filled: list[str] = []
    is_shell = is_code_next = False
    for word in [*argv, *["{}"] * appends]:
        is_value = bool(filled and re.fullmatch(FLAG_WITH_VALUE, filled[-1]))
        is_flag = word.startswith(("-", "+")) or is_value
        if is_code_next and not is_flag:
            if word == "{}":
                raise Refused("that would run each line as code; give the shell a script")
            word, is_shell, is_code_next = with_variables(word, _NAMES), False, False
        is_code_next |= is_shell and bool(re.fullmatch(CODE_FLAG, word))
        is_shell = (is_shell and is_flag) or os.path.basename(word) in SHELLS
        literal = word.replace("${{", "${{ braces }}")
        filled.append(_MARK.sub(lambda mark: f"${{{{ {_NAMES[mark[0]]} }}}}", literal))
    has_braces = any("${{" in word for word in argv)
    return {"command": filled, "vars": {"braces": "${{"} if has_braces else None}


def _read_lines(null: bool) -> list[str]:
    if sys.stdin is None:
        raise Refused("standard input is closed; pipe the lines in")
    if sys.stdin.isatty():
        note("reading lines from the terminal; Ctrl-D ends them")
    data = sys.stdin.buffer.read(MAX_TOML_BYTES + 1)
    if len(data) > MAX_TOML_BYTES:
        raise Refused(TOO_LARGE)
    if not null and b"\0" in data:
        raise Refused("standard input holds NULs; add -0 if they end its lines")
    lines, data = [], data.removeprefix(codecs.BOM_UTF8)
    for number, line in enumerate(re.split(b"\0" if null else b"\r?\n", data), start=1):
        try:
            lines.append(line.decode())
        except UnicodeDecodeError:
            raise Refused(f"line {number} is not UTF-8: {line[:200]!r}; rename that file") from None
    return list(filter(None, lines))


def _rows(lines: Sequence[str], used: set[str], *, has_inputs: bool, is_far: bool) -> list[Json]:
    # An axis cannot hold a value twice. With a cache, a line's key must not depend on the others.
    counts_copies = has_inputs or len(set(lines)) < len(lines)
    rows, seen = [], Counter[str]()
    for number, line in enumerate(lines, start=1):
        row: Json = {"line": line}
        row |= {name: _PARTS[name](line) if name in _PARTS else number for name in sorted(used)}
        if has_inputs:
            is_input = is_near(line) and os.path.isfile(line) if is_far else _holds_files(line)
            row["line_file"] = shlex.quote(line) if is_input else ""
        if counts_copies:
            seen[line] += 1
            row["copy"] = seen[line]
        rows.append(row)
    return rows


def _holds_files(path: str) -> bool:
    """Whether a path is or holds a file. `inputs` refuses a folder that has none."""
    return os.path.isfile(path) or any(names for _, _, names in os.walk(path))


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
