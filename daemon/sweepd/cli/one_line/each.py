"""`sweepd each`: one item for each line of standard input."""

import codecs
import os
import re
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from sweepd.cli.common import Session, Status, command, note, waiting_options
from sweepd.cli.following import leave
from sweepd.cli.one_line.shell_text import (
    CODE_FLAG,
    FLAG_WITH_VALUE,
    SHELLS,
    needs_shell,
    with_variables,
    words,
)
from sweepd.cli.one_line.submitting import (
    TOO_LARGE,
    files_named_in,
    is_near,
    place_options,
    submit,
)
from sweepd.cli.running import wait_and_report
from sweepd.model.base.errors import Refused
from sweepd.model.base.files import MAX_TOML_BYTES
from sweepd.model.base.values import Json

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
