"""`bisect` over 64 commits with one 5% step, beside a binary search with 10 runs a commit."""

import itertools

from contrib.benchmarks.simulated import noise_sources, np, options, play
from sweepd.analysis.kinds.bisect import BisectStrategy
from sweepd.analysis.kinds.compare import CompareStrategy
from sweepd.analysis.objective import Goal
from sweepd.model.sweep.search import Compare

LAST = 64


def bisect(measure, rng):
    """The culprit's position, the runs used and the commits built."""
    budget = Compare()
    ends = CompareStrategy(
        points=[{}],
        base="0",
        head=str(LAST),
        goal=Goal(),
        seed=int(rng.integers(2**31)),
        max_pairs=budget.max_pairs,
    )
    commits = [str(at) for at in range(LAST + 1)]
    strategy = BisectStrategy(ends=ends, commits=commits, max_runs=budget.max_bisect_runs)
    answer, samples = play(strategy, lambda item: measure(int(item.build)))
    return int(answer["culprit"] or 0), len(samples), len({sample.build for sample in samples})


def binary_search(measure, rng):
    def level(at):
        return np.mean([measure(at) for _ in range(10)])

    good, bad, threshold = 0, LAST, (level(0) + level(LAST)) / 2
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if level(middle) > threshold else (middle, bad)
    return bad, 80, 8


def trial(method, step, noise, rng):
    culprit = rng.integers(1, LAST + 1)
    found, runs, builds = method(lambda at: (1 + step * (at >= culprit)) * noise(), rng)
    return found == culprit, found > 0, runs, builds


def main():
    arguments, rng = options(__doc__, 500, series=True)

    def drifting():
        clock = itertools.count()
        return lambda: 1.002 ** next(clock) * rng.normal(1, 0.03)

    sources = noise_sources(rng, arguments.series) | {"3% noise, 0.2% slower each run": drifting}
    for (name, source), method in itertools.product(sources.items(), (bisect, binary_search)):
        (right, named, runs, builds), (_, false, _, _) = (
            np.mean([trial(method, step, source(), rng) for _ in range(arguments.repeats)], axis=0)
            for step in (0.05, 0)
        )
        print(
            f"{name}, {method.__name__}: right {right:.1%}, wrong {named - right:.1%}, "
            f"{runs:.0f} runs and {builds:.0f} builds on average; culprit with no step {false:.1%}"
        )


if __name__ == "__main__":
    main()
