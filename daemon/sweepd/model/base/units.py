"""Units as tools print them, their base units, and quantities written for people."""

import functools
import math
import re
from fractions import Fraction
from typing import NamedTuple

from sweepd.model.base.values import Better

BASE_UNITS = ("seconds", "bytes", "bytes/s", "bits/s", "1/s", "count", "ratio")


class Unit(NamedTuple):
    base: str
    scale: Fraction
    """How many of the base unit make one of this."""

    @property
    def is_known(self) -> bool:
        return self.base in BASE_UNITS

    def to_base(self, value: float) -> float:
        # Dividing by 1000 rounds once, where multiplying by 0.001 would round twice.
        return value * self.scale.numerator / self.scale.denominator


_SECONDS = {
    spelling: Fraction(seconds)
    for seconds, spellings in {
        "1e-12": "ps psec picosecond picoseconds",
        "1e-9": "ns nsec nsecs nanosecond nanoseconds",
        "1e-6": "us µs μs usec usecs µsec μsec microsecond microseconds",
        "1e-3": "ms msec msecs millisecond milliseconds",
        "1": "s sec secs second seconds",
        "60": "m min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
    }.items()
    for spelling in spellings.split()
}
_PREFIX = r"(?:(?P<prefix>[kKMGTP])(?P<binary>i)?)?"
_AMOUNTS = {
    "bytes": re.compile(rf"{_PREFIX}(?:B|[Bb]ytes?)"),
    "bits": re.compile(rf"{_PREFIX}(?:b|[Bb]its?)"),
    "count": re.compile(
        rf"{_PREFIX} ?(?i:1|count|ops?|operations|it|iters?|iterations|req|reqs|requests|items|"
        r"elem|elements|events|samples|tokens|queries|transactions|rows|frames|msgs?|messages|flop)?"
    ),
}
_RATES = {"bytes": "bytes/s", "bits": "bits/s", "count": "1/s"}
_RATE_WORD = re.compile(rf"{_PREFIX} ?(?i:hz|iops|rps|qps|tps|fps|flops)")
_PER_ITERATION = re.compile(r"/(?:op|it|iter)$")


@functools.lru_cache(maxsize=1024)
def parse_unit(spelling: str) -> Unit:
    """Read a unit. `kB` is 1000 bytes and `KiB` 1024; a unit that is not known is its own base."""
    name = _PER_ITERATION.sub("", spelling.strip())
    known = _time(name) or _ratio(name) or _rate(name) or _amount(name)
    return known or Unit(spelling.strip(), Fraction(1))


def _time(name: str) -> Unit | None:
    return Unit("seconds", _SECONDS[name]) if name in _SECONDS else None


def _ratio(name: str) -> Unit | None:
    scale = {"ratio": Fraction(1), "%": Fraction(1, 100), "percent": Fraction(1, 100)}.get(name)
    return Unit("ratio", scale) if scale else None


def _amount(name: str) -> Unit | None:
    for base, pattern in _AMOUNTS.items():
        if match := pattern.fullmatch(name):
            return Unit(base, _prefix_scale(match))
    return None


def _rate(name: str) -> Unit | None:
    if match := _RATE_WORD.fullmatch(name):
        return Unit("1/s", _prefix_scale(match))
    top, slash, bottom = re.sub(r"(?<=[bB])ps$", "/s", name).rpartition("/")
    if slash and bottom in _SECONDS and (amount := _amount(top)):
        return Unit(_RATES[amount.base], amount.scale / _SECONDS[bottom])
    return None


def _prefix_scale(match: re.Match[str]) -> Fraction:
    power = " KMGTP".index((match["prefix"] or " ").upper())
    return Fraction(1024 if match["binary"] else 1000) ** power


def convert(value: float, base: str, wanted: str) -> float | None:
    """Convert between base units, which only rates of bits and of bytes allow."""
    if base == wanted:
        return value
    factor = {("bytes/s", "bits/s"): 8, ("bits/s", "bytes/s"): 1 / 8}.get((base, wanted))
    return value * factor if factor else None


def usual_direction(base: str) -> Better | None:
    """Less time and more throughput are better. Sizes and counts could go either way."""
    if base == "seconds":
        return "lower"
    return "higher" if base in _RATES.values() else None


def _ladder(step: int, names: str, suffix: str = "") -> list[tuple[float, str]]:
    return [(step**power, name + suffix) for power, name in enumerate(names.split(","))]


_LADDERS = {
    "seconds": [(1e-9, " ns"), (1e-6, " µs"), (1e-3, " ms"), (1.0, " s")],
    "bytes": _ladder(1024, " , Ki, Mi, Gi, Ti, Pi", "B"),
    "bytes/s": _ladder(1024, " , Ki, Mi, Gi, Ti, Pi", "B/s"),
    "bits/s": _ladder(1000, " , k, M, G, T", "bit/s"),
    "1/s": _ladder(1000, ",k,M,G,T,P", "/s"),
    "ratio": [(0.01, "%")],
}


def format_quantity(value: float, unit: str, figures: int = 3) -> str:
    """A value in a base unit, to at least three figures: `950 µs`, `1.20 GiB/s`, `12.5k/s`."""
    ladder = _LADDERS.get(unit) or [(1.0, "" if unit in ("count", "") else f" {unit}")]
    if value == 0 or not math.isfinite(value):
        return f"{value:g}{dict(ladder).get(1, ladder[0][1])}"
    # The margin sends 999.7 ms, which would round to 1000 ms, up to 1.00 s.
    reached = [rung for rung in ladder if abs(value) >= rung[0] * (1 - 0.5 / 10**figures)]
    size, suffix = reached[-1] if reached else ladder[0]
    if size == 1 and unit in ("count", "bytes", "") and value == int(value) and abs(value) < 1e15:
        return f"{int(value)}{suffix}"
    return _rounded(value / size, figures) + suffix


def _rounded(value: float, figures: int) -> str:
    rounded = abs(float(f"{value:.{figures}g}"))
    if not 1e-4 <= rounded < 1e15:
        return f"{value:.{figures - 1}e}"
    return f"{value:.{max(0, figures - 1 - math.floor(math.log10(rounded)))}f}"
