"""What the statistical benchmarks share: options, noise, and a strategy played with no executor."""

import argparse
import json
import os
import secrets
from pathlib import Path

# The matrices are small, so threads would only get in each other's way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from sweepd.model.metrics.metric import Metric
from sweepd.model.run.sample import Conclusion, Sample


def options(description, repeats, series=False, rows=()):
    """Each run draws a fresh seed, and prints it so that it can be repeated."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--repeats", type=int, default=repeats, help="simulations for each figure")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    if series:
        parser.add_argument("--series", type=Path, help="a folder of real histories, as JSON")
    if rows:
        parser.add_argument("--only", choices=rows, help="take this row alone")
    arguments = parser.parse_args()
    print(f"seed {arguments.seed}, {arguments.repeats} repeats")
    return arguments, np.random.default_rng(arguments.seed)


def play(strategy, measure):
    """Run a strategy to its end. `measure` gives an item's cost."""
    samples = []
    for number in range(10**6):
        plan = strategy.next_round(number, samples)
        if isinstance(plan, Conclusion):
            break
        measured = [(item, measure(item)) for item in plan.items]
        for item, value in sorted(measured, key=lambda each: each[0].offset):
            metrics = [Metric("wall_time", float(value), "seconds", "lower")]
            about = (item.params, item.repetition, item.build, item.role, number)
            samples.append(Sample(len(samples), *about, "succeeded", False, metrics))
    return plan.answer, samples


def real_noise(folder):
    """The quiet and the noisy histories of a folder, each point over the median around it.

    A file holds `kind` ("history"), `higher_is_better` and `values`.
    """
    groups = {"quiet": [], "noisy": []}
    for path in sorted(folder.glob("*.json")):
        series = json.loads(path.read_text())
        if series["kind"] == "history":
            values = np.array(series["values"]) ** (-1.0 if series["higher_is_better"] else 1.0)
            around = [
                np.median(np.r_[values[max(0, at - 15) : at], values[at + 1 : at + 16]])
                for at in range(len(values))
            ]
            noise = values / around
            groups["quiet" if 1.483 * np.median(abs(noise - 1)) < 0.02 else "noisy"].append(noise)
    return groups


def noise_sources(rng, folder):
    """By name, functions that begin a simulation and return its source of noise factors."""

    def resampled():
        noise = noisy[rng.integers(len(noisy))]
        return lambda: noise[rng.integers(len(noise))]

    sources = {"3% normal noise": lambda: lambda: rng.normal(1, 0.03)}
    if folder:
        noisy = real_noise(folder)["noisy"]
        sources["real noise"] = resampled
    return sources
