"""Builds the rounds that strategies return, and fits them into a time budget."""

import dataclasses
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from sweepd.model.base.values import Params
from sweepd.model.run.sample import Interim, Planned, Round, Sample


class Wanted(NamedTuple):
    params: Params
    repetition: int
    build: str | None
    role: str


Block: TypeAlias = Sequence[Wanted]
"""Items that run one after another, and are compared with each other."""


def shuffler(seed: int, round_number: int) -> random.Random:
    """Return a generator that is the same after a restart, and different in each round."""
    return random.Random(f"{seed}/{round_number}")


def shuffled_blocks(
    blocks: Iterable[Block], rng: random.Random, together: int = 1, interim: Interim | None = None
) -> Round:
    """Make a round of the blocks, each in random order so that drift favours no member."""
    items: list[Planned] = []
    for block in blocks:
        planned = [Planned(len(items) + place, *wanted) for place, wanted in enumerate(block)]
        rng.shuffle(planned)
        items += planned
    return Round(len(items), items, together, interim=interim)


def void_split_pairs(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Void each pair that a retry split over two hosts, which would differ as if the builds did."""
    for _, group in itertools.groupby(samples, lambda s: (s.round, s.repetition, s.params)):
        pair = list(group)
        hosts = {each.host for each in pair if each.host and each.phase == "succeeded"}
        if len(hosts) > 1 and len(pair) == 2:
            pair = [dataclasses.replace(each, metrics=(), is_void=True) for each in pair]
        yield from pair


class TimeBudget:
    """Keeps a strategy within `max_time`.

    The clock is read from the samples, so a round is planned alike after a restart. It starts with
    the first item, so that a queue or a slow build cannot leave nothing measured.
    """

    def __init__(self, max_time: float | None) -> None:
        self._max_time = max_time
        self._start, self._end, self._items = math.inf, -math.inf, 0
        self.ran_out = False
        """Whether something that was wanted did not fit."""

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
        """The seconds that an item takes, or zero until one has run."""
        return (self._end - self._start) / self._items if self._items else 0.0

    @property
    def share_spent(self) -> float:
        return self._items / self.capacity

    def affords(self, items: float) -> bool:
        fits = self._items + items <= self.capacity
        self.ran_out |= not fits
        return fits

    def fit(self, queues: Iterable[Sequence[Block]], weight: float = 1) -> list[Block]:
        """Take as many blocks as there is time for, from the front of each queue in turn.

        Each of their items is expected to take `weight` times as long as those so far.
        """
        if self._max_time is None:
            return list(itertools.chain.from_iterable(queues))
        turns: Iterator[tuple[Block, ...]] = itertools.zip_longest(*queues, fillvalue=())
        if self.capacity == math.inf:
            turns = itertools.islice(turns, 1)  # to learn the pace
        blocks, items = [], 0.0
        for block in filter(None, itertools.chain.from_iterable(turns)):
            if not self.affords(items := items + weight * len(block)):
                break
            blocks.append(block)
        return blocks
