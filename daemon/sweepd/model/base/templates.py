"""`${{ name }}` placeholders. They are replaced once, as text, and never evaluated."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, TypeVar, cast

from sweepd.model.base.errors import Refused, suggestion

_PLACEHOLDER = re.compile(r"\$\{\{\s*(.*?)\s*\}\}")
_PATH_PARTS = ("name", "stem")

T = TypeVar("T")


def placeholders(template: object) -> Iterator[str]:
    """The names used anywhere in a string, or in nested lists and tables of them."""
    if isinstance(template, str):
        yield from (inside.partition(".")[0] for inside in _PLACEHOLDER.findall(template))
    elif isinstance(template, Mapping):
        for pair in template.items():
            yield from placeholders(pair)
    elif isinstance(template, list | tuple):
        for part in template:
            yield from placeholders(part)


def render(template: T, values: Mapping[str, str]) -> T:
    """Fill the placeholders in a string, or in nested lists and tables of them."""

    def lookup(match: re.Match[str]) -> str:
        name, dot, part = match[1].partition(".")
        if name not in values:
            raise Refused(f"{match[0]} is not a parameter or var; {suggestion(name, values)}")
        if dot and part not in _PATH_PARTS:
            raise Refused(f"{match[0]}: {suggestion(part, _PATH_PARTS)}")
        return getattr(PurePosixPath(values[name]), part) if dot else values[name]

    def fill(part: Any) -> Any:
        if isinstance(part, str):
            return _PLACEHOLDER.sub(lookup, part) if "${{" in part else part
        if isinstance(part, Mapping):
            return {fill(key): fill(value) for key, value in part.items()}
        if isinstance(part, list | tuple):
            return type(part)(map(fill, part))
        return part

    return cast(T, fill(template))
