"""Building the rounds that strategies return, and telling which of their pairs came apart."""

import dataclasses
import itertools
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
    """The same after a restart, and different in each round."""
    return random.Random(f"{seed}/{round_number}")


def shuffled_blocks(
    blocks: Iterable[Block], rng: random.Random, together: int = 1, interim: Interim | None = None
) -> Round:
    """The blocks run in turn, each in random order, so that drift favours none of its members."""
    items: list[Planned] = []
    for block in blocks:
        planned = [Planned(len(items) + place, *wanted) for place, wanted in enumerate(block)]
        rng.shuffle(planned)
        items += planned
    return Round(len(items), items, together, interim=interim)


def void_split_pairs(samples: Iterable[Sample]) -> Iterator[Sample]:
    """A retry can put a pair's halves on two hosts, whose difference would pass for the builds'."""
    for _, group in itertools.groupby(samples, lambda s: (s.round, s.repetition, s.params)):
        pair = list(group)
        hosts = {each.host for each in pair if each.host and each.phase == "succeeded"}
        if len(hosts) > 1 and len(pair) == 2:
            pair = [dataclasses.replace(each, metrics=(), is_void=True) for each in pair]
        yield from pair
