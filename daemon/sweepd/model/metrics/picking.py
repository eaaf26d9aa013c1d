"""One value from the occurrences of a metric, however many there are."""

import math

from sweepd.model.base.errors import ParseError


class Pick:
    def __init__(self, how: str) -> None:
        self.count = 0
        self._how = how
        self._value = 0.0
        self._units: set[str] = set()

    def add(self, value: float, unit: str) -> None:
        self.count += 1
        if self.count == 1 or self._how == "last":
            self._value, self._units = value, {unit}
        elif self._how != "first":
            self._units.add(unit)
            if self._how in ("mean", "sum"):
                self._value += value
            elif not math.isfinite(self._value + value):
                # min() and max() would pass over a NaN, or not, by its position.
                self._value = math.nan
            else:
                self._value = (min if self._how == "min" else max)(self._value, value)

    def result(self) -> tuple[float, str]:
        if len(self._units) > 1:
            raise ParseError(f"its values are in {' and '.join(sorted(self._units))}; set unit")
        if not math.isfinite(self._value):
            raise ParseError(f"{self._value} is not a finite number")
        return self._value / (self.count if self._how == "mean" else 1), min(self._units)
