"""Change points in real benchmark noise, beside a fixed threshold and, if installed, Apache Otava.

Without --series, the noise is simulated: normal, with spikes.
"""

import importlib.util

from contrib.benchmarks.simulated import np, options, real_noise
from sweepd.analysis.change_tracking import revise_changes
from sweepd.model.history.series import Point
from sweepd.model.metrics.rules import MetricRule

LENGTH, MARGIN = 100, 5


def sweepd(values):
    points = [Point(str(at), [value], []) for at, value in enumerate(values)]
    return [int(each.build) for each in revise_changes(points, [], MetricRule().min_effect, None)]


def five_percent_worse_than_before(values):
    return [at for at in range(1, len(values)) if values[at] > 1.05 * values[at - 1]]


def otava(values):
    from otava.analysis import compute_change_points

    return [change.index for change in compute_change_points(values)[0]]


def simulated_noise(rng):
    def noise(level):
        spikes = np.where(rng.random(500) < 0.05, rng.uniform(1.1, 2, 500), 1)
        return rng.normal(1, level, 500) * spikes

    return {"quiet": [noise(0.015) for _ in range(10)], "noisy": [noise(0.06) for _ in range(10)]}


def false_alarms(detect, noise, rng):
    return len(detect(rng.permutation(noise)[:LENGTH].tolist())) / min(LENGTH, len(noise))


def false_alarms_as_points_arrive(detect, noise, rng):
    values, seen = rng.permutation(noise)[:LENGTH].tolist(), []
    for end in range(20, len(values) + 1):
        seen += [at for at in detect(values[:end]) if all(abs(at - s) > MARGIN for s in seen)]
    return len(seen) / len(values)


def finds_step(detect, noise, rng):
    values, step = rng.permutation(noise)[:LENGTH], rng.integers(30, 71)
    values[step:] *= 1.05
    return any(abs(at - step) <= MARGIN for at in detect(values.tolist()))


def main():
    arguments, rng = options(__doc__, 100, series=True)
    groups = real_noise(arguments.series) if arguments.series else simulated_noise(rng)
    every = groups["quiet"] + groups["noisy"]

    def average(measure, detect, noises, repeats):
        return np.mean([measure(detect, noise, rng) for noise in noises for _ in range(repeats)])

    peers = [otava] if importlib.util.find_spec("otava") else []
    for detect in (sweepd, five_percent_worse_than_before, *peers):
        # Otava takes far longer over a series, so it gets fewer of them.
        repeats = max(1, arguments.repeats // (10 if detect is otava else 1))
        once = 1000 * average(false_alarms, detect, every, repeats)
        rerun = 1000 * average(false_alarms_as_points_arrive, detect, every, repeats // 10 or 1)
        quiet, noisy = (average(finds_step, detect, noises, repeats) for noises in groups.values())
        print(
            f"{detect.__name__}: false alarms per 1,000 shuffled points {once:.2f}, or {rerun:.2f} "
            f"when rerun after each; recall of a 5% step {quiet:.2f} quiet, {noisy:.2f} noisy"
        )


if __name__ == "__main__":
    main()
