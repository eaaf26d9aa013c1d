"""The geometry of plots. Positions are percentages, so a plot fits any width."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sweepd.model.base.units import format_quantity, parse_unit
from sweepd.model.base.words import shortened

_NUMBER = re.compile(r"-?[\d.]+(e[-+]\d+)?")
# Beyond these, a range's width or a tick's step would overflow.
_SMALLEST, _LARGEST = 1e-290, 1e290
# Two names of this length, half a plot apart, stay clear of each other on a phone.
_NAME_WIDTH = 12
# The share of a plot's width that one letter takes: on a phone, and just past a phone's width.
_LETTER_WIDTHS = (2.9, 1.2)


class Tick(NamedTuple):
    at: float
    text: str


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[Tick]

    def at(self, value: float) -> float:
        """A value's place, from 0 to 100. A value off the axis is put at its edge."""
        within = min(max(value, self.low), self.high)
        return round(100 * (within - self.low) / (self.high - self.low), 2)

    def is_beyond(self, value: float) -> bool:
        """Whether a value is off the axis, by more than the rounding of its ends."""
        slack = (self.high - self.low) / 1000
        return not self.low - slack <= value <= self.high + slack

    def down(self, value: float) -> float:
        """A value's place on an upright axis, where SVG counts from the top."""
        return round(100 - self.at(value), 2)


def value_axis(values: Iterable[float | None], unit: str, *, signed: bool = False) -> Axis:
    """An axis that holds all the values, and ends on round numbers of the unit that people read."""
    known = [min(max(each, -_LARGEST), _LARGEST) for each in values if each is not None] or [0.0]
    low, high = min(known), max(known)
    size = max(-low, high)
    if high - low <= max(size * 1e-9, _SMALLEST):
        margin = size / 10 if size > _SMALLEST else 1
        low, high = low - margin if low else low, high + margin
    suffix = _NUMBER.sub("", format_quantity(size, unit), count=1)
    scale = float(parse_unit(suffix).scale) if parse_unit(suffix).base == unit else 1.0
    step = _round_step((high - low) / scale / 4)
    counts = range(math.floor(low / scale / step), math.ceil(high / scale / step) + 1)
    ticks = [
        Tick(round(100 * place / (len(counts) - 1), 2), _tick_text(n * step, signed) + suffix)
        for place, n in enumerate(counts)
    ]
    return Axis(counts[0] * step * scale, counts[-1] * step * scale, ticks)


def _round_step(minimum: float) -> float:
    power = 10.0 ** math.floor(math.log10(minimum))
    return next(factor * power for factor in (1, 2, 2.5, 5, 10, 20) if factor * power >= minimum)


def _tick_text(value: float, signed: bool) -> str:
    return f"{value:{'+' if signed and value else ''},.12g}"


def order_axis(names: Sequence[str], places: Sequence[int] = (), anchor: int | None = None) -> Axis:
    """An axis for things in a row, by default evenly spaced.

    A few are named, that at `anchor` first.
    """
    places = places or range(len(names))
    margin = max(0.5, (places[-1] - places[0]) / 100)
    bare = Axis(places[0] - margin, places[-1] + margin, ())
    gap = 25 if max(map(len, names)) > 4 else 8
    ticks: list[Tick] = []
    named = list(zip(reversed(names), reversed(places), strict=True))
    for name, place in sorted(named, key=lambda each: each[1] != anchor):
        if all(abs(tick.at - bare.at(place)) >= gap for tick in ticks):
            ticks.append(Tick(bare.at(place), name))
    texts = _short_names([tick.text for tick in ticks])
    return Axis(bare.low, bare.high, [Tick(t.at, s) for t, s in zip(ticks, texts, strict=True)])


def _short_names(names: Sequence[str]) -> list[str]:
    """Long names lose the words that they all begin with, and then their ends."""
    if max(map(len, names)) <= _NAME_WIDTH:
        return list(names)
    for word in (r"[^\W_]+[\W_]*|.", r"."):
        columns = zip(*(re.findall(word, name, re.DOTALL) for name in names), strict=False)
        shared = [each[0] for each in itertools.takewhile(lambda c: len(set(c)) == 1, columns)]
        starts = [0, *itertools.accumulate(map(len, shared))]
        needed = max(map(len, names)) - _NAME_WIDTH + 1
        start = next((at for at in starts if at >= needed), starts[-1])
        texts = [f"…{name[start:]}" if start else name for name in names]
        texts = [shortened(text, _NAME_WIDTH) for text in texts]
        if len(set(texts)) == len(set(names)) and "…" not in texts:
            return texts
    return [f"…{name[1 - _NAME_WIDTH :]}" if len(name) > _NAME_WIDTH else name for name in names]


@dataclass(frozen=True)
class Mark:
    x: float
    y: float | None
    """None for something that gave no value; it is drawn as a cross at the foot."""
    tip: str
    low: float | None = None
    high: float | None = None
    hollow: bool = False
    path: str | None = None
    """The page that it links to."""
    verdict: str = ""
    """A word that gives it a colour."""


@dataclass(frozen=True)
class Flag:
    """An upright line with a few words on top."""

    x: float
    text: str
    verdict: str
    tip: str
    path: str | None = None


class Caption(NamedTuple):
    """Where a flag's words go."""

    row: int
    anchor: str
    is_wide: bool
    """A phone has no room for them."""


class Band(NamedTuple):
    """A stretch along the foot of a plot. Those with one text share a colour."""

    start: float
    end: float
    text: str


@dataclass(frozen=True)
class Chart:
    x: Axis
    x_title: str
    y: Axis
    y_title: str
    marks: Sequence[Mark]
    line: Sequence[tuple[float, float]] = ()
    flags: Sequence[Flag] = ()
    bands: Sequence[Band] = ()

    def captions(self) -> list[Caption | None]:
        """A caption for each flag. Earlier flags choose first, and one with no room has none."""
        placed: dict[int, Caption] = {}
        for letter in _LETTER_WIDTHS:
            for number, flag in enumerate(self.flags):
                anchor, start, end = self._extent(flag, letter)
                taken = {
                    caption.row
                    for other, caption in placed.items()
                    for _, low, high in [self._extent(self.flags[other], letter)]
                    if low < end and start < high
                }
                if number not in placed and (free := {0, 1} - taken):
                    placed[number] = Caption(min(free), anchor, letter != _LETTER_WIDTHS[0])
        return [placed.get(number) for number in range(len(self.flags))]

    def _extent(self, flag: Flag, letter: float) -> tuple[str, float, float]:
        at, width = self.x.at(flag.x), letter * (len(flag.text) + 1)
        anchor, share = ("end", 1) if at > 75 else ("start", 0) if at < 10 else ("middle", 0.5)
        return anchor, at - share * width, at + (1 - share) * width


def metric_caption(metric: str, better: str | None) -> str:
    return f"{metric}, {better} is better" if better else metric
