"""One figure that an attempt produced."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sweepd.model.base.values import Better, Json


@dataclass(frozen=True, slots=True)
class Metric:
    """A finite value in a base unit: seconds, bytes, bytes/s, bits/s, 1/s, count or ratio."""

    name: str
    value: float
    unit: str
    better: Better | None
    """None for a figure that only informs."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """Tells apart the benchmarks of one log."""
    primary: bool = False
    printed: Mapping[str, str] = field(default_factory=dict)
    """The labels as this log gives them, where those depend on what else is in it, as shortened
    names do. An `objective` or a stored series may go by them, but they are not its identity."""
    host: str = ""
    """Where it was measured, if the attempt ran on several hosts at once. sweepd sets it."""

    def to_json(self) -> Json:
        fields: Json = {
            "name": self.name,
            "labels": dict(self.labels),
            "value": self.value,
            "unit": self.unit,
            "better": self.better,
            "primary": self.primary,
        }
        return fields | {"host": self.host} if self.host else fields

    def packed(self) -> list[object]:
        """The form in which it is stored: `Metric(*packed)` reads it back."""
        usual = [self.name, self.value, self.unit, self.better, self.labels, self.primary]
        if self.host:
            return [*usual, self.printed, self.host]
        return [*usual, self.printed] if self.printed else [*usual]
