"""The commands in a comment."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

MAX_COMMANDS_IN_A_COMMENT = 5
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})(.*)")
_HIDDEN = re.compile(r"<!--.*?(-->|\Z)|<(pre|code|blockquote)\b.*?(</\2>|\Z)", re.S | re.I)


class Command(NamedTuple):
    verb: Literal["run", "accept", "unknown"]
    commit: str = ""


def commands_in(body: str) -> list[Command]:
    """One counts only at the start of a line, so not in a quotation, and never in code."""
    found = []
    for line in _prose(body):
        if re.match(r"/sweepd(\s|$)", line):
            match line.lower().split()[1:]:
                case ["run", *commit] if len(commit) < 2:
                    found.append(Command("run", "".join(commit).strip("`")))
                case ["accept"]:
                    found.append(Command("accept"))
                case _:
                    found.append(Command("unknown"))
    return found[:MAX_COMMANDS_IN_A_COMMENT]


def _prose(body: str) -> Iterator[str]:
    fence = ""
    for line in re.split(r"\r\n|[\r\n]", _HIDDEN.sub("<>", body)):
        marks = _FENCE.match(line)
        if not fence:
            fence = marks[1] if marks else ""
            yield line
        elif marks and marks[1].startswith(fence) and not marks[2].strip():
            fence = ""
