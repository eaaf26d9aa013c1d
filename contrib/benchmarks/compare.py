"""`compare` beside a t-test that is consulted after every pair."""

from scipy.stats import t as student

from contrib.benchmarks.simulated import noise_sources, np, options, play
from sweepd.analysis.kinds.compare import CompareStrategy
from sweepd.analysis.objective import Goal


def compare(change, noise, max_pairs, rng):
    seed = int(rng.integers(2**31))
    strategy = CompareStrategy(
        points=[{}], base="a", head="b", goal=Goal(), seed=seed, max_pairs=max_pairs
    )
    answer, samples = play(strategy, lambda item: (1 + change * (item.build == "b")) * noise())
    return answer["verdict"], len(samples) // 2


def t_test(change, noise, max_pairs, rng):
    ratios = np.log([(1 + change) * noise() / noise() for _ in range(max_pairs)])
    limits = student.ppf(0.975, np.arange(1, max_pairs))
    for pairs, limit in enumerate(limits, 2):
        mean, error = ratios[:pairs].mean(), ratios[:pairs].std(ddof=1) / pairs**0.5
        if abs(mean) > limit * error:
            return "worse" if mean > 0 else "better", pairs
    return "undecided", max_pairs


def main():
    arguments, rng = options(__doc__, 1000, series=True)
    for name, source in noise_sources(rng, arguments.series).items():
        for method, max_pairs in ((compare, 50), (compare, 100), (t_test, 50)):
            (null, _), (real, pairs) = (
                np.array(
                    [method(change, source(), max_pairs, rng) for _ in range(arguments.repeats)]
                ).T
                for change in (0, 0.05)
            )
            print(
                f"{name}, {method.__name__}, up to {max_pairs} pairs: no change called worse or "
                f"better {np.isin(null, ['worse', 'better']).mean():.1%}, "
                f"same {np.mean(null == 'same'):.0%}; 5% change found "
                f"{np.mean(real == 'worse'):.0%}, median {np.median(pairs.astype(int)):.0f} pairs"
            )


if __name__ == "__main__":
    main()
