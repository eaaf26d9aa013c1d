"""`[resources]`: what each job asks for. An amount may hold placeholders."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from sweepd.model.base.errors import Refused
from sweepd.model.base.tables import Table, as_bytes
from sweepd.model.base.templates import placeholders, render

_LEAST_MEMORY = 10**6
# A bare number up to this was more likely meant as GiB than as MiB.
_LIKELY_GIB = 64
_BEYOND_ANY_HOST = 2**61


def _cores(raw: object) -> float:
    try:
        if isinstance(raw, str):
            raw = float(raw[:-1]) / 1000 if raw.endswith("m") else float(raw)
        if not isinstance(raw, bool) and isinstance(raw, int | float) and 0 < raw < math.inf:
            return float(raw)
    except (ValueError, OverflowError):
        pass
    raise ValueError('is not a number of CPUs; write it like 2, 0.5 or "500m"')


def _gpus(raw: object) -> int:
    if isinstance(raw, str) and re.fullmatch(r"[0-9]{1,9}", raw):
        raw = int(raw)
    if isinstance(raw, bool) or not isinstance(raw, int) or raw < 0:
        raise ValueError("is not a number of GPUs; write a whole number, from 0 up")
    return raw


_READERS: dict[str, Callable[[object], float]] = {"cpu": _cores, "memory": as_bytes, "gpu": _gpus}
_SCHEMA = WithJsonSchema({"type": ["number", "string"]})


def _or_template(key: str) -> BeforeValidator:
    return BeforeValidator(
        lambda raw: raw if isinstance(raw, str) and any(placeholders(raw)) else _READERS[key](raw)
    )


def memory_slips(size: float | str | None) -> Iterator[str]:
    if isinstance(size, int) and 0 < size < _LEAST_MEMORY:
        likely = f"{size}GiB" if size <= _LIKELY_GIB else f"{size}MiB"
        yield f'is {size} bytes, in which nothing can run; did you mean "{likely}"?'


class Resources(Table):
    cpu: Annotated[float | str, _or_template("cpu"), _SCHEMA] | None = None
    """CPUs for each job."""
    memory: Annotated[int | str, _or_template("memory"), _SCHEMA] | None = None
    """Memory for each job."""
    gpu: Annotated[int | str, _or_template("gpu"), _SCHEMA] | None = None
    """GPUs for each job."""

    def amounts(self, values: Mapping[str, str], memory_growth: float) -> dict[str, Any]:
        """By key, with placeholders filled."""
        found = {
            key: _filled(key, each, values) if isinstance(each, str) else each for key, each in self
        }
        if found["memory"] and memory_growth > 1:
            found["memory"] = math.ceil(min(found["memory"] * memory_growth, _BEYOND_ANY_HOST))
        return found


def _filled(key: str, template: str, values: Mapping[str, str]) -> float:
    text = render(template, values)
    try:
        amount = _READERS[key](text)
        if key == "memory" and (slip := next(memory_slips(amount), None)):
            raise ValueError(slip)
    except ValueError as error:
        raise Refused(f"resources.{key}: {template} gives {text[:100]!r}, which {error}") from None
    return amount
