"""The words of a sweep's command and scripts that may be the names of files.

This is a guess from the text alone. A word that names no file costs one look and nothing else.
"""

import re
from collections.abc import Iterator, Mapping, Set
from enum import IntEnum

from sweepd.model.base.templates import placeholders
from sweepd.model.sweep.keys import Sweep

_PLACEHOLDER = r"\$\{\{.*?\}\}"
_SHELL_WORD = rf"""(?:{_PLACEHOLDER}|'[^'\n]*'|"[^"\n]*"|\\.|[^\s'"<>|;&=()`])+"""
# This also finds a name inside quoted code, as in python3 -c "open('data.txt')".
_BARE_WORD = rf"""(?:{_PLACEHOLDER}|[^\s'"<>|;&=()`,\[\]])+"""
_REDIRECTION = re.compile(rf"(?<![-=])(>>?)\|?[ \t]*({_SHELL_WORD})")
_QUOTING = re.compile(r"""'([^']*)'|"([^"]*)"|\\(.)""")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_MAX_PATH_LENGTH = 4096


class Use(IntEnum):
    """What the text does with a name. Where it does several things, the highest counts."""

    NAMED = 0
    WRITTEN = 1
    APPENDED = 2


def command_texts(sweep: Sweep) -> list[str]:
    """All that says what an item and its servers run."""
    scripts = [sweep.script, sweep.steps.before, sweep.steps.after]
    for service in sweep.services.values():
        scripts += [service.script, *(service.command or ()), *service.env.values()]
    return [*(sweep.command or ()), *sweep.script_shell, *filter(None, scripts)]


def mentions(sweep: Sweep, names: Set[str], host_env: Mapping[str, str]) -> dict[str, Use]:
    """Each word as a template, in which `names` are the placeholders that an item can fill."""
    variables = {**host_env, "PWD": ".", "SWEEPD_BUILD": "${{ build }}"}
    variables |= {name: f"${{{{ {name} }}}}" for name in names} | sweep.env
    found: dict[str, Use] = {}
    for text in (*command_texts(sweep), *sweep.env.values()):
        for word, use in _words(text):
            template = _VARIABLE.sub(lambda it: variables.get(it[1] or it[2], it[0]), word)
            if template.startswith("~/"):
                template = host_env.get("HOME", "~") + template[1:]
            is_known = all(name in names for name in placeholders(template))
            if is_known and 0 < len(template) < _MAX_PATH_LENGTH:
                found[template] = max(use, found.get(template, use))
    return found


def _words(text: str) -> Iterator[tuple[str, Use]]:
    yield text, Use.NAMED
    for arrow, target in _REDIRECTION.findall(text):
        yield _unquoted(target), Use.APPENDED if arrow == ">>" else Use.WRITTEN
    rest = _REDIRECTION.sub(" ", text)
    yield from ((_unquoted(word), Use.NAMED) for word in re.findall(_SHELL_WORD, rest))
    yield from ((word, Use.NAMED) for word in re.findall(_BARE_WORD, rest))


def _unquoted(word: str) -> str:
    return _QUOTING.sub(lambda it: it[1] or it[2] or it[3] or "", word)
