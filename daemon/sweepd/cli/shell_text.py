"""Reads the shell text that `time` and `each` are given, and keeps lines from becoming code."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence

from sweepd.model.base.errors import Refused

_QUOTED = re.compile(r"""\\.|'[^']*'|"((?:\\.|[^"\\])*)\"""", re.S)
_SYNTAX = re.compile(r"[|&;<>()$`*?\[\n]|(?<!\S)[~#!]|\{\S*(,|\.\.)\S*\}|^\s*\w+=")
_BUILT_IN = (
    *(".", ":", "alias", "cd", "command", "eval", "exec", "exit", "export", "read", "set"),
    *("source", "time", "trap", "type", "ulimit", "umask", "unset", "wait"),
    *("builtin", "declare", "let", "local", "shopt", "typeset"),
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
    return is_function(first) or (first in _BUILT_IN and not shutil.which(first))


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


_ARITHMETIC = re.compile(
    r"""(?:\$|(?<![\w)(]))\(\(.*?\)\) | \$\[.*?\]
    | \[\[(?:(?!\]\]).)*?(?P<test>(?:\S+\s+-(?:eq|ne|[lg][te])|\s-v)\s+\S+)
    | \$\{[#!]?\w+\[(?![@*]\]).*?\] | (?<![^\s;&|(])\w+\[\S*\]\+?= | \$\{[\w@]+:(?![-=?+]).*?\}
    | (?<![^\s;&|(])(?:let|(?:declare|local|typeset)\s+-\w*i\w*)\s[^;&|\n]*""",
    re.S | re.X,
)
# Wherever bash evaluates a number or a variable's name, it runs the commands in a subscript.
_SUBSCRIPT = re.compile(r"\[.*[$`]", re.S)
_TAKES_NAME = re.compile(r"\[\[|\$\{!|\b(?:read|unset|declare|local|typeset)\s|\s-v\s")


def check_arithmetic(script: str, marks: Iterable[str], lines: Sequence[str]) -> None:
    """Refuse the lines that the script would evaluate, since no quoting prevents that."""
    spans = [found["test"] or found[0] for found in _ARITHMETIC.finditer(script)]
    if any(mark in span for span in spans for mark in marks):
        unsafe = (line for line in lines if not re.fullmatch(r"\s*[-+]?[0-9]+\s*", line))
    elif spans or _TAKES_NAME.search(script):
        # A line can get there by way of a variable.
        unsafe = (line for line in lines if _SUBSCRIPT.search(line))
    else:
        return
    if (line := next(unsafe, None)) is not None:
        raise Refused(
            f"the shell's arithmetic could run the line {line[:200]!r} as code; give it only whole "
            "numbers, or compare with [ ] and count with expr"
        )


def is_function(name: str) -> bool:
    """Tell whether the caller's bash has exported a function of this name."""
    return f"BASH_FUNC_{name}%%" in os.environ


def definitions(*texts: str) -> str:
    """Return the code of the exported functions that the texts name, and of those that they call.

    As part of the command, a function reaches another host, a saved file and the cache's key.
    """
    found: dict[str, str] = {}
    unread = list(texts)
    while unread:
        for name in re.findall(r"[\w.:-]+", unread.pop()):
            if name not in found and is_function(name):
                found[name] = os.environ[f"BASH_FUNC_{name}%%"]
                unread.append(found[name])
    return "".join(f"{name} {code}\n" for name, code in found.items())
