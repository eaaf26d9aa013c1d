"""The rows that an import yields, and what the readers of other tools' histories share."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sweepd.model.base.errors import Refused
from sweepd.model.base.units import parse_unit
from sweepd.model.base.values import Better, Machine, Params
from sweepd.model.metrics.reading import printable
from sweepd.model.metrics.rules import Selector

_MAX_BUILD = 200


class Imported(NamedTuple):
    where: str
    """The row's place in the file, for messages."""
    build: str
    metric: Selector
    params: Params
    values: Sequence[float]
    """Empty if the result no longer counts, so that an earlier import of it is taken back."""
    unit: str
    """A base unit, or empty if neither the file nor the sweep names one."""
    better: Better | None
    machine: Machine | None = None
    origin: tuple[str, dict[str, str]] | None = None
    """The executor and the `--set` of its series, if the file names them."""


def check_names(build: str, metric: str) -> None:
    if len(build) > _MAX_BUILD or not build.isprintable():
        raise Refused(f"build must be one line of at most {_MAX_BUILD} characters")
    if not metric.isprintable():
        raise Refused("metric must be one line, with no control characters")


# A limit makes pydantic read the text, and so refuse one that cannot be encoded.
Text = Annotated[str, Field(max_length=10_000)]
Name = Annotated[str, Field(min_length=1, max_length=10_000)]


class Foreign(BaseModel):
    """A part of another tool's file. Keys that are not declared are ignored."""

    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)


def fault_of(error: ValidationError | Refused) -> str:
    if isinstance(error, Refused):
        return str(error)
    first = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))


def metric_name(name: str) -> str:
    # Braces would read as labels wherever the metric is named.
    return " ".join(printable(name).split()).replace("{", "(").replace("}", ")")


def tool_row(
    where: str, build: str, name: str, params: Params, values: Sequence[float], unit: str
) -> Imported:
    name, scale = metric_name(name), parse_unit(unit)
    values = [scale.to_base(value) for value in values]
    check_names(build, name)
    if not name or not all(map(math.isfinite, values)):
        raise Refused("needs a name and a finite value")
    return Imported(where, build, Selector(name), params, values, scale.base if unit else "", None)
