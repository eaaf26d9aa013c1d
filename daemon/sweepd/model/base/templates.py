"""`${{ name }}` placeholders. They are replaced once, as text, and never evaluated."""

import functools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, TypeVar, cast

from sweepd.model.base.errors import Refused, suggestion

_PLACEHOLDER = re.compile(r"\$\{\{\s*(.*?)\s*\}\}")
_PATH_PARTS = ("name", "stem")
_WORDS = "words"
_ALL_WORDS = re.compile(r"\$\{\{\s*(\w+)\.words\s*\}\}")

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
        if dot and part == _WORDS:
            raise Refused(f"{match[0]} gives several entries; make it a whole entry of a list")
        if dot and part not in _PATH_PARTS:
            raise Refused(f"{match[0]}: {suggestion(part, (*_PATH_PARTS, _WORDS))}")
        return getattr(PurePosixPath(values[name]), part) if dot else values[name]

    def fill(part: Any) -> Any:
        if isinstance(part, str):
            return _PLACEHOLDER.sub(lookup, part) if "${{" in part else part
        if isinstance(part, Mapping):
            return {fill(key): fill(value) for key, value in part.items()}
        if isinstance(part, list | tuple):
            return type(part)(each for entry in part for each in entries(entry))
        return part

    def entries(entry: Any) -> Sequence[Any]:
        whole = isinstance(entry, str) and _ALL_WORDS.fullmatch(entry)
        return _split(values[whole[1]]) if whole and whole[1] in values else [fill(entry)]

    return cast(T, fill(template))


@functools.lru_cache(maxsize=256)
def _split(text: str) -> Sequence[str]:
    """Split text at spaces outside quotes, as a shell would. Nothing is expanded."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise Refused(f"cannot split {text[:200]!r} into words: {str(error).lower()}") from None
