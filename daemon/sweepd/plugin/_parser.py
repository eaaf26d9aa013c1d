"""Parsers turn a log into metrics."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from sweepd.model.base.errors import ParseError
from sweepd.model.base.units import convert, parse_unit
from sweepd.model.base.values import Better
from sweepd.model.metrics.log import Log
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.numbers import excerpt, json_number, read_quantity


def quantity(printed: str | float, unit: str = "") -> tuple[float, str]:
    """Return the value and base unit of `"950 us"`, of `"0,95", "ms"`, or of `0.95, "ms"`.

    A lone comma is a decimal mark, so take out thousands separators first. A unit that sweepd does
    not know comes back as it is. Anything but one whole number is a `ParseError`.
    """
    if isinstance(printed, str):
        comma_is_decimal = printed.count(",") == 1 and "." not in printed
        value, suffix = read_quantity(printed, "," if comma_is_decimal else None)
    else:
        value, suffix = json_number(printed), ""
    found = parse_unit(suffix + unit)
    return found.to_base(value), found.base


@dataclass(frozen=True)
class Figure:
    """A metric that a parser can give: its documentation, and the way to make one."""

    name: str
    """With a `*` in it, this stands for a family of metrics."""
    unit: str
    """A base unit, where one fits."""
    better: Better | None
    meaning: str

    def of(
        self,
        printed: str | float,
        unit: str = "",
        labels: Mapping[str, str] | None = None,
        *,
        primary: bool = False,
    ) -> Metric:
        """Make a metric, reading as `quantity` does. A bare number is in this figure's unit."""
        value, base = quantity(printed, unit)
        converted = value if base == "count" else convert(value, base, self.unit)
        if converted is None:
            raise ParseError(f"{self.name} is {excerpt(f'{printed}{unit}')}, not {self.unit}")
        return Metric(self.name, converted, self.unit, self.better, labels or {}, primary)


@dataclass(frozen=True, kw_only=True)
class Parser:
    name: str
    """What a sweep's `parser` key says."""
    parse: Callable[[Log], Iterable[Metric]]
    """Raises `ParseError` if the log holds no trustworthy result. Of the metrics that it marks
    primary, the first is. It runs in a process of its own, under a time limit."""
    description: str = ""
    """Which output it reads, its labels and its primary metric."""
    figures: Sequence[Figure] = ()
    clues: Sequence[str] = ()
    """A few plain texts, such that each result and each failure comes with one of them. `parse`
    is then spared most of what lies over 64 KiB from any, which makes a long log quick to read."""
