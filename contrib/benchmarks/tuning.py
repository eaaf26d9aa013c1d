"""The default tuner beside Optuna. Needs optuna and scikit-learn.

The row `plain` gives the median regret under 4% noise: how far the trial that looked best truly is
from the optimum. `tuning_rows` describes the other rows.
"""

import time

import optuna

from contrib.benchmarks import tuning_rows
from contrib.benchmarks.simulated import np, options, play
from contrib.benchmarks.tuning_problems import between
from sweepd.analysis.kinds.tune import TuneStrategy
from sweepd.analysis.objective import Goal
from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.sweep.search import Tune

TRIALS, NOISE = 60, 0.04

# The constants of Hartmann's six-dimensional test function.
DEPTHS = np.array([1.0, 1.2, 3.0, 3.2])
WIDTHS = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def branin(x, y):
    valley = y - 5.1 * x**2 / (4 * np.pi**2) + 5 * x / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10


def hartmann(*point):
    return -DEPTHS @ np.exp(-(WIDTHS * (np.array(point) - CENTRES) ** 2).sum(axis=1))


def server(codec, sync, threads, buffer, fill):
    """An invented run time, whose best `fill` lies on the edge of the space."""
    best_threads = {"none": 4, "fast": 12, "small": 24}[codec]
    scale = {"none": 1.15, "fast": 1.0, "small": 1.3}[codec] * (1.1 if sync else 1.0)
    misfit = 0.2 * np.log(threads / best_threads) ** 2 + 0.02 * np.log(buffer / 4096) ** 2
    return scale * (1 + misfit) * (1.3 - 0.3 * fill)


SERVER_SPACE = [
    ["none", "fast", "small"],
    [True, False],
    between(1, 32),
    between(16, 2**20, log=True),
    between(0.0, 1.0),
]
PROBLEMS = {
    "Branin": (branin, [between(-5.0, 10.0), between(0.0, 15.0)], 0.397887),
    "Hartmann-6": (hartmann, [between(0.0, 1.0)] * 6, -3.32237),
    "mixed": (server, SERVER_SPACE, 1.0),
}


def gaussian_process(measure, dimensions, seed):
    space = {f"x{n}": dimension for n, dimension in enumerate(dimensions)}
    tune = Tune(trials=TRIALS, seed=seed, space=space)
    suggest = installed_plugins().tuners.get(tune.tuner).suggest
    strategy = TuneStrategy(
        workloads=[{}], workload_names=(), build=None, goal=Goal(), tune=tune, suggest=suggest
    )
    play(strategy, lambda item: measure(*item.params.values()))


def optuna_tpe(measure, dimensions, seed):
    def ask(trial, name, dimension):
        if isinstance(dimension, list):
            return trial.suggest_categorical(name, dimension)
        suggest = trial.suggest_int if isinstance(dimension["min"], int) else trial.suggest_float
        return suggest(name, dimension["min"], dimension["max"], log="log" in dimension)

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(
        lambda trial: measure(*(ask(trial, f"x{n}", d) for n, d in enumerate(dimensions))),
        n_trials=TRIALS,
    )


def regrets(method, function, dimensions, optimum, rng):
    seen = []

    def measure(*point):
        truth = function(*point)
        seen.append((truth * rng.normal(1, NOISE), truth))
        return seen[-1][0]

    method(measure, dimensions, int(rng.integers(2**31)))
    return [min(seen[:trials])[1] - optimum for trials in (30, TRIALS)]


def plain(repeats, rng):
    for name, problem in PROBLEMS.items():
        for method in (gaussian_process, optuna_tpe):
            start = time.process_time()
            found = [regrets(method, *problem, rng) for _ in range(repeats)]
            each = 1000 * (time.process_time() - start) / repeats / TRIALS
            early, late = np.median(found, axis=0)
            print(
                f"{name}, {method.__name__}: {early:.3f} at 30 trials, {late:.3f} at {TRIALS}; "
                f"{each:.0f} ms of CPU a trial"
            )


def main():
    rows = [
        plain,
        tuning_rows.busy,
        tuning_rows.conditional,
        tuning_rows.objectives,
        tuning_rows.rungs,
    ]
    arguments, rng = options(__doc__, 24, rows=[row.__name__ for row in rows])
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for row in rows:
        if arguments.only in (None, row.__name__):
            row(arguments.repeats, rng)


if __name__ == "__main__":
    main()
