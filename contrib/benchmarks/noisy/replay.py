"""A race of 20 with a lead of 2%, on recorded noise in its real order.

A recording is a JSON object with a list of times for each command.
"""

import argparse
import itertools
import json
from pathlib import Path

from contrib.benchmarks.simulated import np, play
from sweepd.analysis.kinds.race import RaceStrategy
from sweepd.analysis.objective import Goal
from sweepd.analysis.results import build_results

COSTS = np.r_[1, np.linspace(1.02, 1.20, 19)]


def names_the_best(times, max_runs, repetitions, rng):
    costs, noise = rng.permutation(COSTS), itertools.cycle(np.roll(times, rng.integers(len(times))))
    strategy = RaceStrategy(
        fields=[({}, [{"c": c} for c in range(len(costs))])],
        workload_names=(),
        build=None,
        goal=Goal(),
        seed=int(rng.integers(2**31)),
        max_runs=max_runs,
        repetitions=repetitions,
    )
    _, samples = play(strategy, lambda item: costs[item.params["c"]] * next(noise))
    (workload,) = build_results(
        samples, workload_names=(), objective=None, declared=(), needs_objective=True
    )["workloads"]
    return costs[workload["best"]["c"]] == 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "recording", type=Path, nargs="?", default=Path(__file__).with_name("busy-vm.json")
    )
    parser.add_argument("--repeats", type=int, default=300)
    parser.add_argument("--max-runs", type=int, default=200, help="the default for 20 candidates")
    parser.add_argument("--equal", action="store_true", help="equal repetitions instead")
    arguments, rng = parser.parse_args(), np.random.default_rng()
    recorded = itertools.cycle(json.loads(arguments.recording.read_text()).values())
    repetitions = arguments.max_runs // len(COSTS) if arguments.equal else 1
    right = sum(
        names_the_best(times, arguments.max_runs, repetitions, rng)
        for times in itertools.islice(recorded, arguments.repeats)
    )
    print(f"names the best {right} of {arguments.repeats}")


if __name__ == "__main__":
    main()
