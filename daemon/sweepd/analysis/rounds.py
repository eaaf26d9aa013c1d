"""Building the rounds that strategies return."""

import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from sweepd.model.base.values import Params
from sweepd.model.run.sample import Planned, Round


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


def shuffled_blocks(blocks: Iterable[Block], rng: random.Random, together: int = 1) -> Round:
    """The blocks run in turn, each in random order, so that drift favours none of its members."""
    items: list[Planned] = []
    for block in blocks:
        planned = [Planned(len(items) + place, *wanted) for place, wanted in enumerate(block)]
        rng.shuffle(planned)
        items += planned
    return Round(len(items), items, together)
