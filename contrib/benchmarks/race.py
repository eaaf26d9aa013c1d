"""Best of 20, with a lead of 2% and 3% noise: `[race]` beside equal repetitions."""

from contrib.benchmarks.simulated import np, options, play
from sweepd.analysis.kinds.race import RaceStrategy
from sweepd.analysis.objective import Goal
from sweepd.analysis.results import build_results

NOISE = 0.03
COSTS = np.r_[1, np.linspace(1.02, 1.20, 19)]


def race(costs, max_runs, rng):
    """Whether the best was named, whether the leader was named with no tie, and the runs used."""
    costs = rng.permutation(costs)
    strategy = RaceStrategy(
        fields=[({}, [{"c": c} for c in range(len(costs))])],
        workload_names=(),
        build=None,
        goal=Goal(),
        seed=int(rng.integers(2**31)),
        max_runs=max_runs,
    )
    _, samples = play(strategy, lambda item: costs[item.params["c"]] * rng.normal(1, NOISE))
    (workload,) = build_results(
        samples, workload_names=(), objective=None, declared=(), needs_objective=True
    )["workloads"]
    return costs[workload["best"]["c"]] == costs.min(), not workload["tied"], len(samples)


def main():
    arguments, rng = options(__doc__, 2000)
    for max_runs in (70, 230):
        right, alone, runs = np.array(
            [race(COSTS, max_runs, rng) for _ in range(arguments.repeats)]
        ).T
        print(
            f"race, max_runs {max_runs}: right {right.mean():.1%} in {runs.mean():.0f} runs; "
            f"no tie {alone.mean():.1%}; wrong with no tie {(alone * (1 - right)).mean():.1%}"
        )
    twins = np.r_[1, 1, COSTS[2:]]
    alone = np.mean([race(twins, 70, rng)[1] for _ in range(arguments.repeats)])
    print(f"race, max_runs 70, two equal leaders: no tie {alone:.1%}")
    for repetitions in (3, 4, 13):
        means = COSTS * rng.normal(1, NOISE, (arguments.repeats, repetitions, 20)).mean(axis=1)
        right = np.mean(means.argmin(axis=1) == 0)
        print(f"equal repetitions: right {right:.1%} in {20 * repetitions} runs")


if __name__ == "__main__":
    main()
