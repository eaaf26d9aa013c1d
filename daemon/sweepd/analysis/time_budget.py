"""`max_time`: how many more items fit, at the pace of those so far."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from sweepd.analysis.rounds import Block
from sweepd.model.run.sample import Sample


class TimeBudget:
    """The clock is read from the samples, so a round is planned alike after a restart.

    It starts with the first item, so that a queue or a slow build cannot leave nothing measured.
    """

    def __init__(self, max_time: float | None) -> None:
        self._max_time = max_time
        self._start, self._end, self._items = math.inf, -math.inf, 0
        self.ran_out = False
        """Something that was wanted did not fit."""

    def watch(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        for sample in samples:
            if sample.span:
                self._start = min(self._start, sample.span[0])
                self._end = max(self._end, sample.span[1])
                self._items += 1
            yield sample

    @property
    def capacity(self) -> float:
        """How many items the whole budget holds."""
        return self._max_time / self.pace if self._max_time and self.pace > 0 else math.inf

    @property
    def pace(self) -> float:
        """Seconds for each item. Zero until one has run."""
        return (self._end - self._start) / self._items if self._items else 0.0

    @property
    def share_spent(self) -> float:
        return self._items / self.capacity

    def affords(self, items: float) -> bool:
        fits = self._items + items <= self.capacity
        self.ran_out |= not fits
        return fits

    def fit(self, queues: Iterable[Sequence[Block]]) -> list[Block]:
        """As many blocks as there is time for, taken from the front of each queue in turn."""
        if self._max_time is None:
            return list(itertools.chain.from_iterable(queues))
        turns: Iterator[tuple[Block, ...]] = itertools.zip_longest(*queues, fillvalue=())
        if self.capacity == math.inf:
            turns = itertools.islice(turns, 1)  # to learn the pace
        blocks, items = [], 0
        for block in filter(None, itertools.chain.from_iterable(turns)):
            if not self.affords(items := items + len(block)):
                break
            blocks.append(block)
        return blocks
