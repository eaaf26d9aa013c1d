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
from collections.abc import Callable, Iterable, Sequence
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
from sweepd.cli.shell_text import (
    CODE_FLAG,
    FLAG_WITH_VALUE,
    SHELLS,
    check_arithmetic,
    definitions,
    is_function,
    needs_shell,
    with_variables,
    words,
)
from sweepd.model.base.errors import Refused
from sweepd.model.base.files import MAX_TOML_BYTES, decode_text, split_lines, toml_text
from sweepd.model.base.values import Json
from sweepd.model.run.kinds import MAX_COMMANDS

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
_EXTENSION = re.compile(r"\.[^/.]*\Z")
_PARTS: dict[str, Callable[[str], str]] = {
    "line_root": lambda line: _EXTENSION.sub("", line),
    "line_name": os.path.basename,
    "line_folder": lambda line: os.path.dirname(line.rstrip("/") or "/") or ".",
    "line_stem": lambda line: _EXTENSION.sub("", os.path.basename(line)),
}
_MARK = re.compile("|".join(map(re.escape, _NAMES)))
# What GNU parallel would act on and `each` would pass along as text, each with the way out.
_OTHER_MARKS = {
    r"(?<!\$)\{-?\d+\s*(?:\.|/|//|/\.|[#%])?\}": (
        "a line has no columns here; write {} or {.} for all of it, or {N,N} in a regex"
    ),
    r"\$\{?PARALLEL_SEQ\b": "it is not set here; {#} is the line's number",
    r"\{%\}|\$\{?PARALLEL_JOBSLOT\b": "items have no slot numbers here; {#} is the line's number",
    r"(?s)\{=.*=\}": "Perl is not run here; change the lines before you pipe them in",
    r"\A::::?\+?\Z": r"the lines come from standard input here, as in printf '%s\n' a b | ...",
}
_ANY_MARK = r"\{[./#]*\}"
_OPERATOR = re.compile(
    rf"(?:\|[|&]?|&&?|;|<|>>?)(?: +[\w./{{].*)?|[\d&]>.*|<{_ANY_MARK}[^\s>]*"
    rf"|>>?(?:&\d|/dev/null|\S*{_ANY_MARK}[^\s<]*)|{_ANY_MARK}[\w.]*;"
)
_EXPANSION = re.compile(rf"(?:\$\(|`|\$\{{?[A-Za-z_]\w*\}}?/).*{_ANY_MARK}.*")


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

    _check_words(argv)
    keys = _command(argv, "sh" if executor or not shutil.which("bash") else "bash")
    if not (lines := _read_lines(null)):
        note("standard input has no lines, so nothing ran")
        return Status.DONE
    if any(os.path.basename(word) in SHELLS for word in keys["command"]):
        script = "\n".join([*argv, definitions(*argv)])
        check_arithmetic(script, _NAMES.keys() - {"{#}"}, lines)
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
        "cache": {"version": os.getcwd() + definitions(*argv)} if cache else None,
        "matrix": {"line": rows if len(rows[0]) > 1 else lines},
    }
    started = submit(session, "each", keys, save)
    return leave(session, started) if detach else wait_and_report(session, started, is_mine=True)


# Flags after the program's name are its own, even without `--`.
each.allow_interspersed_args = False


def _check_words(argv: Sequence[str]) -> None:
    """Refuse the words that would quietly mean one thing to GNU parallel and another here."""
    for word in argv:
        for pattern, advice in _OTHER_MARKS.items():
            if found := re.search(pattern, word):
                raise Refused(f"{found[0]} has a meaning to GNU parallel, but {advice}")
    has_shell = any(os.path.basename(word) in SHELLS for word in argv)
    expansions = () if has_shell else filter(_EXPANSION.fullmatch, argv[1:])
    if operator := next(itertools.chain(filter(_OPERATOR.fullmatch, argv[1:]), expansions), None):
        raise Refused(
            f"{operator} would be passed to {argv[0]} as an argument, since several words run with "
            f"no shell; give the command as one word, with {operator} in quotes if it is only text"
        )


def _command(argv: Sequence[str], shell: str) -> Json:
    """Return the sweep's command. A shell is handed a variable's name, and never the line."""
    if len(argv) == 1 and not shutil.which(argv[0]):
        if needs_shell(_MARK.sub("x", argv[0])):
            is_placed = _MARK.search(argv[0]) or re.search(r"\$\{?line\b", argv[0])
            script = argv[0] if is_placed else _with_last_word(argv[0])
            functions = definitions(script)
            keys = _argument_list(["bash" if functions else shell, "-c", script], appends=False)
            keys["command"][-1] = functions + keys["command"][-1]
            return keys
        argv = words(argv[0])
    keys = _argument_list(argv, appends=not any(map(_MARK.search, argv)))
    if is_function(argv[0]):
        keys["command"][:0] = ["bash", "-c", f'{definitions(argv[0])}"$@"', "bash"]
    return keys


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
    if not null:
        if b"\0" in data and not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise Refused(
                "standard input holds NULs; add -0 if they end its lines, "
                "or save it as UTF-8 if it is UTF-16"
            )
        return split_lines(decode_text(data, "standard input"))
    lines = []
    for number, line in enumerate(data.removeprefix(codecs.BOM_UTF8).split(b"\0"), start=1):
        try:
            lines.append(line.decode())
        except UnicodeDecodeError:
            fix = "rename that file, or leave out -0 if the list is UTF-16"
            raise Refused(f"line {number} is not UTF-8: {line[:200]!r}; {fix}") from None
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
    key = "text" if "text" in rows[0] else "command"
    texts = [row[key] for row in rows]
    shelled = [text for text in texts if needs_shell(text)]
    functions = definitions(*texts) if shelled else ""
    shell = "bash" if functions else "sh"
    if shelled:
        note(f"`{shelled[0]}` needs a shell, so each command is timed with `{shell} -c` around it")
    if duet and save:
        warn(f"a file cannot ask for duets, so {save} runs the commands in turn")
    sends_files = executor and not session.client.url
    run = _in_shell(f"${key}", functions) if shelled else f'sh -c "exec ${key}"'
    preparation = _in_shell("$prepare", definitions(*(row.get("prepare", "") for row in rows)))
    before = _preparing(preparation, run, warmup or 0, is_remote=bool(executor))
    script, arguments = f"{functions}${{{{ {key} }}}}", f"${{{{ {key}.words }}}}"
    keys = {
        "command": [shell, "-c", script] if shelled else [arguments],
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


def _in_shell(variable: str, functions: str) -> str:
    return f'bash -c {shlex.quote(functions)}"{variable}"' if functions else f'sh -c "{variable}"'


def _preparing(prepare: str, run: str, warmups: int, *, is_remote: bool) -> str:
    """Return the script that prepares a timed run.

    A sweep's own warm-ups share one `before` with the timed run, and would use up what it made
    ready. So this script runs them itself, each after a preparation of its own.
    """
    if not warmups:
        return prepare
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
        for chosen in itertools.product(*own.values()):
            row = _filled(text, before, dict(zip(own, chosen, strict=True)))
            rows.append(row if prepare else {"command": row["command"], "text": row["text"]})
    _name_apart(rows)
    if all(row["command"] == row["text"] for row in rows):
        rows = [{key: text for key, text in row.items() if key != "text"} for row in rows]
    return rows


def _values(text: str) -> list[str]:
    """Split a list at its commas. As in hyperfine, a backslash escapes a comma or a backslash."""
    found = re.findall(r"((?:\\[\\,]|[^,])*)(,|\Z)", text)
    last = next(at for at, (_, end) in enumerate(found) if not end)
    return [re.sub(r"\\([\\,])", r"\1", value) for value, _ in found[: last + 1]]


def _filled(text: str, before: str, values: dict[str, str]) -> Json:
    """Return a row whose `text` is run, and whose `command` also names the values it lacks."""
    marks = re.compile("|".join(map(re.escape, values)) or "(?!)")
    filled, prepare = (marks.sub(lambda mark: values[mark[0]], each) for each in (text, before))
    unseen = ", ".join(
        f"{mark[1:-1]} = {each}" for mark, each in values.items() if mark not in text
    )
    name = f"{filled} ({unseen})" if unseen else filled
    return {"command": name, "text": filled, "prepare": prepare}


def _name_apart(rows: Sequence[Json]) -> None:
    """Add to the names of rows that share one: their preparations, or else their numbers."""
    preparations = Counter(name for name, _ in {(r["command"], r.get("prepare")) for r in rows})
    for row in rows:
        if preparations[row["command"]] > 1:
            row["command"] += f" (after {row['prepare']})"
    names = Counter(row["command"] for row in rows)
    for number, row in enumerate(rows, start=1):
        if names[row["command"]] > 1:
            row["command"] += f" ({number})"
