"""What must be known of shell syntax, to do without a shell or to keep values out of its code."""

import re
import shlex
import shutil
from collections.abc import Mapping

from sweepd.model.base.errors import Refused

_QUOTED = re.compile(r"""\\.|'[^']*'|"((?:\\.|[^"\\])*)\"""", re.S)
_SYNTAX = re.compile(r"[|&;<>()$`*?\[\n]|(?<!\S)[~#!]|\{\S*(,|\.\.)\S*\}|^\s*\w+=")
_BUILT_IN = (
    *(".", ":", "alias", "cd", "command", "eval", "exec", "exit", "export", "read", "set"),
    *("source", "time", "trap", "type", "ulimit", "umask", "unset", "wait"),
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
    inside = [""]
    """The quotes and brackets that are open."""

    def step(found: re.Match[str]) -> str:
        token, quote = found[0], inside[-1]
        if token in names:
            variable = f"${{{names[token]}}}"
            return {'"': variable, "'": f"'\"{variable}\"'"}.get(quote, f'"{variable}"')
        if quote == "'":
            if token in ("'", "\\'"):
                inside.pop()
        elif token == {"(": ")"}.get(quote, quote):
            inside.pop()
        elif token in ("$(", "`") or (token in ("'", '"', "(") and quote != '"'):
            inside.append(token[-1])
        return token

    return re.sub(rf"""{marks}|\\['"`$()\\]|\$\(|['"`()]""", step, script)
