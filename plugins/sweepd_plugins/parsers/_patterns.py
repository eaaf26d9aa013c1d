"""Leaves out the parts of a pattern that many lines cannot match, since they lack its words.

A pattern such as `.* requests per second` takes microseconds to fail on each line. Looking for its
words once in thousands of lines takes almost nothing. Patterns must have no flags.
"""

import functools
import re
from collections.abc import Mapping

_SET_OR_ESCAPE = r"\[\^?\]?(?:\\.|[^\]])*\]|\\(?:[uUx][\da-fA-F]+|\d+|.)"
_INNERMOST_GROUP = r"\([^()]*\)"
_CHOICE_OF_WORDS = re.compile(r"\((?:\?:)?(\w+(?:\|\w+)+)\)(?![*+?{])")


@functools.cache
def branches_of(pattern: str) -> dict[str, list[str]]:
    """Map each alternative of a pattern to texts that every line that it matches must hold."""
    branches: dict[str, list[str]] = {}
    for found in re.finditer(r"(?:^|(?<=\|))[^|]*", _outline(pattern)):
        branch = pattern[found.start() : found.end()]
        if not (found[0].startswith(".") and re.search(r"\.[*+]", branch)):
            branches[branch] = []  # It does not search along the line, so it fails at once.
        elif choice := _choice_in(branch):
            for word in choice[1].split("|"):
                branches |= branches_of(branch[: choice.start()] + word + branch[choice.end() :])
        else:
            branches[branch] = sorted(_texts(found[0]), key=len, reverse=True)
    return branches


def pattern_for(lines: list[str], branches: Mapping[str, list[str]]) -> re.Pattern[str]:
    """Join the alternatives that one of these lines could match."""
    holds = functools.cache("\n".join(lines).__contains__)
    possible = [branch for branch, texts in branches.items() if all(map(holds, texts))]
    return re.compile("|".join(possible or ["(?!)"]))


def _outline(pattern: str) -> str:
    """Put a dot for each character of a pattern's sets, escapes and groups."""
    for syntax in (_SET_OR_ESCAPE, _INNERMOST_GROUP):
        while re.search(syntax, pattern):
            pattern = re.sub(syntax, lambda found: "." * len(found[0]), pattern)
    return pattern


def _choice_in(branch: str) -> re.Match[str] | None:
    """Find a group such as `(a|b)` that is inside no other, and is not optional or repeated."""
    choices = _CHOICE_OF_WORDS.finditer(branch)
    return next((each for each in choices if "(" not in _outline(branch[: each.start()])), None)


def _texts(outline: str) -> list[str]:
    at_least_twice = re.sub(r"(.)\{[2-9][\d,]*\}", r"\1\1.", outline).replace("+", ".")
    return re.findall(r"[^.?$^]+", re.sub(r".(?:[*?]|\{[\d,]+\})", ".", at_least_twice))
