"""The grid of a sweep whose axes are read after a step: a round for each time that they are."""

import dataclasses
from collections.abc import Iterable

from sweepd.model.run.definition import Definition
from sweepd.model.run.sample import Conclusion, Round, Sample


class LateGrid:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition

    def next_round(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        if number >= len(self._definition.axes_read):
            return Conclusion()
        part = self._definition.for_round(number)
        if limit := part.options.limit:
            if (left := limit - sum(1 for _ in samples)) <= 0:
                return Conclusion()
            part = dataclasses.replace(
                part, options=part.options.model_copy(update={"limit": left})
            )
        return part.grid().next_round(0, ())
