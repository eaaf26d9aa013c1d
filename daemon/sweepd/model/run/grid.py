"""Expansion: which items a sweep has, their indexes, and the order in which they run."""

import fnmatch
import itertools
import random
import re
from array import array
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence

from sweepd.model.base.values import Params, Value, as_text
from sweepd.model.run.sample import Conclusion, Planned, Round, Sample
from sweepd.model.sweep.axes import Points


class Patterns:
    """The texts that match one of some patterns, in which only `*` and `?` are special.

    A pattern that is one of the `known` texts, as `BM_Sort<int*>` may be, matches that one alone.
    """

    def __init__(self, patterns: Collection[str], known: Iterable[Value] = ()) -> None:
        self._plain = set(patterns)
        wild = (each for each in self._plain.difference(known) if "*" in each or "?" in each)
        self._wild = [re.compile(fnmatch.translate(each.replace("[", "[[]"))) for each in wild]

    def __contains__(self, text: object) -> bool:
        return text in self._plain or any(each.match(str(text)) for each in self._wild)


class Space:
    """Workloads x candidates, less what `[[exclude]]` and `--only` drop."""

    def __init__(
        self,
        workloads: Points,
        candidates: Points,
        exclude: Sequence[Mapping[str, Value]],
        only: Mapping[str, Container[str]],
    ) -> None:
        self.all_workloads, self.all_candidates = workloads, candidates
        self._exclude = [{name: as_text(value) for name, value in rule.items()} for rule in exclude]
        self._only = only
        self._filters = bool(exclude or only)

    def allows(self, params: Params) -> bool:
        """A filter on a name that `params` lacks does not drop it."""
        if not self._filters:
            return True
        texts = {name: as_text(value) for name, value in params.items()}
        wanted = all(texts[name] in values for name, values in self._only.items() if name in texts)
        return wanted and not any(rule.items() <= texts.items() for rule in self._exclude)

    def workloads(self) -> Iterator[Params]:
        return filter(self.allows, self.all_workloads)

    def candidate_numbers(self, workload: Params) -> Sequence[int]:
        """Positions in `all_candidates` of those that this workload has."""
        numbers = range(self.all_candidates.size)
        if not self._filters:
            return numbers
        return array("l", (n for n in numbers if self.allows(workload | self.all_candidates[n])))

    def points(self) -> Iterator[Params]:
        for workload in self.workloads():
            for number in self.candidate_numbers(workload):
                yield workload | self.all_candidates[number]

    def count(self) -> int:
        if not self._filters:
            return self.all_workloads.size * self.all_candidates.size
        return sum(len(self.candidate_numbers(workload)) for workload in self.workloads())


class Grid:
    """The plain strategy: every point, `repetitions` times, in one round.

    Indexes follow the file: workload, then candidate, then repetition. The order of running goes
    repetition by repetition with candidates shuffled, so that drift does not favour one of them.
    """

    def __init__(
        self, space: Space, repetitions: int, build: str | None, seed: int, limit: int | None
    ) -> None:
        self._space, self._repetitions, self._build = space, repetitions, build
        self._seed, self._limit = seed, limit

    def size(self) -> int:
        size = self._space.count() * self._repetitions
        return size if self._limit is None else min(size, self._limit)

    def next_round(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        if number:
            return Conclusion()
        size = self.size()
        wanted = (item for item in self._items() if item.offset < size)
        return Round(size, itertools.islice(wanted, size))

    def _items(self) -> Iterator[Planned]:
        shuffler = random.Random(self._seed)
        candidates, repetitions = self._space.all_candidates, self._repetitions
        first = 0
        for workload in self._space.workloads():
            numbers = self._space.candidate_numbers(workload)
            order = array("l", range(len(numbers)))
            for repetition in range(repetitions):
                shuffler.shuffle(order)
                for place in order:
                    params = workload | candidates[numbers[place]]
                    offset = first + place * repetitions + repetition
                    yield Planned(offset, params, repetition, self._build)
            first += len(numbers) * repetitions
