"""What sweepd spends to match Optuna on conditions, fronts and rungs, and how busy slots stay.

A search's score is the true cost of the trial that looks best so far, or the true hypervolume of
the trials that look unbeaten. Each row takes the peer's median score at the end of its budget, and
divides what sweepd's median needs to reach that score by what the peer's needed.
"""

import itertools
import subprocess
import tempfile
import time
from datetime import datetime
from pathlib import Path

import optuna

from contrib.benchmarks import tuning_problems as problems
from contrib.benchmarks.simulated import np
from sweepd.analysis.kinds.tune import TuneStrategy
from sweepd.analysis.objective import Goal
from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.metrics.metric import Metric
from sweepd.model.run.sample import Conclusion, Sample
from sweepd.model.sweep.search import Tune
from tests.support.daemon import Daemon

TRIALS = 60
RUNGS, FULL_TRIALS = [1, 3, 9, 27], 20
SLOTS, BUSY_TRIALS = 4, 40
SLEEPS = f"""
script = 'sleep $((SWEEPD_INDEX % 4 == 1 ? 10 : 1)); echo "cost=$x"'
parallelism = {SLOTS}
metrics.cost = {{ regex = 'cost=(.+)', better = "lower" }}
[tune]
trials = {BUSY_TRIALS}
leaders = 1
leader_runs = 1
space.x = {{ min = 1.0, max = 2.0 }}
"""


class Spent(Exception):
    """The search's budget is used up."""


class Search:
    """Measures points for a tuner, and keeps its score after each trial or epoch."""

    def __init__(self, problem, budget, rng):
        self.problem, self.budget, self.rng = problem, budget, rng
        self.seed = int(rng.integers(2**31))
        self.scores, self._seen, self._curves = [], [], {}

    def measure(self, point, epochs=None):
        """Return the noisy costs. With `epochs`, training goes on from where it last stopped."""
        if epochs is None:
            truth, cost = np.atleast_1d(self.problem.function(**point)), 1
        else:
            truth, cost = self._train(point, epochs)
        seen = truth * self.rng.normal(1, self.problem.noise, len(truth))
        self.scores += (self.scores[-1:] or [np.inf]) * (cost - 1)
        # Only a trial of full length can be the answer.
        if epochs in (None, RUNGS[-1]):
            self._seen.append((tuple(seen), tuple(truth)))
        self.scores.append(self._score())
        if len(self.scores) >= self.budget:
            raise Spent
        return seen.tolist()

    def _train(self, point, epochs):
        curve, costs = self._curves.setdefault(repr(point), (self.problem.function(**point), []))
        more = max(epochs - len(costs), 0)
        costs += itertools.islice(curve, more)
        return np.array([costs[epochs - 1]]), max(more, 1)

    def _score(self):
        if not self.problem.reference:
            return min(self._seen)[1][0] if self._seen else np.inf
        front, lowest = [], np.inf
        for seen, truth in sorted(self._seen):
            if seen[1] < lowest:
                front, lowest = [*front, truth], seen[1]
        volume, (right, top) = 0.0, self.problem.reference
        for x, y in sorted(front):
            volume, top = volume + max(right - x, 0) * max(top - y, 0), min(top, y)
        return -volume


def sweepd(search, rungs=()):
    """The default tuner, through the strategy that a run uses. It stops before the leaders."""
    names = ["first", "second"][: len(search.problem.reference) or 1]
    keys = {"rungs": {"epochs": rungs}} if len(rungs) > 1 else {}
    tune = Tune(trials=2000, seed=search.seed, space=search.problem.space, **keys)
    strategy = TuneStrategy(
        workloads=[{}],
        workload_names=(),
        build=None,
        goal=Goal().aimed_at(names),
        tune=tune,
        suggest=installed_plugins().tuners.get(tune.tuner).suggest,
    )
    samples = []
    while not isinstance(plan := strategy.next_round(len(samples), samples), Conclusion):
        [item] = plan.items
        point = dict(item.params)
        costs = search.measure(point, point.pop("epochs", rungs[0] if rungs else None))
        metrics = [Metric(name, cost, "", "lower") for name, cost in zip(names, costs, strict=True)]
        about = item.params, 0, None, item.role, len(samples)
        samples.append(Sample(len(samples), *about, "succeeded", False, metrics))


def with_rungs(search):
    sweepd(search, RUNGS)


def full_length(search):
    sweepd(search, RUNGS[-1:])


def ask(trial, space):
    """Ask for the active parameters alone, as a user of Optuna would."""
    point = {}
    for name, each in space.items():
        each = {"values": each} if isinstance(each, list) else each
        if all(point.get(p) in np.atleast_1d(v) for p, v in each.get("when", {}).items()):
            if "values" in each:
                point[name] = trial.suggest_categorical(name, each["values"])
            else:
                suggest = trial.suggest_int if isinstance(each["min"], int) else trial.suggest_float
                point[name] = suggest(name, each["min"], each["max"], log="log" in each)
    return point


def optuna_default(search):
    directions = ["minimize"] * (len(search.problem.reference) or 1)
    sampler = type(optuna.create_study(directions=directions).sampler)(seed=search.seed)
    study = optuna.create_study(directions=directions, sampler=sampler)
    study.optimize(lambda trial: search.measure(ask(trial, search.problem.space)))


def hyperband(search):
    def objective(trial):
        point = ask(trial, search.problem.space)
        for epoch in range(1, RUNGS[-1] + 1):
            [cost] = search.measure(point, epoch)
            trial.report(cost, epoch)
            if epoch < RUNGS[-1] and trial.should_prune():
                raise optuna.TrialPruned
        return cost

    optuna.create_study(
        study_name=str(search.seed),  # the pruner draws its brackets from this
        sampler=optuna.samplers.TPESampler(seed=search.seed),
        pruner=optuna.pruners.HyperbandPruner(RUNGS[0], RUNGS[-1], reduction_factor=3),
    ).optimize(objective)


def median_scores(method, problem, budget, repeats, rng):
    searches = [Search(problem, budget, rng) for _ in range(repeats)]
    for search in searches:
        try:
            method(search)
        except Spent:
            continue
    return np.median([search.scores[:budget] for search in searches], axis=0)


def report(title, ours, theirs, unit, target):
    needed = 1 + np.argmax(theirs <= theirs[-1])
    if (reached := ours <= theirs[-1]).any():
        spent = 1 + np.argmax(reached)
        said = f"{spent} {unit} against {needed}: {spent / needed:.2f}"
    else:
        said = f"not reached in {len(ours)} {unit} against {needed}: over {len(ours) / needed:.2f}"
    ends = (
        f"{abs(ours[-1]):.4g} after {len(ours)}, the peer {abs(theirs[-1]):.4g} after {len(theirs)}"
    )
    print(f"{title}: {said} (target {target:.2f}); sweepd scores {ends}", flush=True)


def compare_trials(kind, named, repeats, rng):
    for name, problem in named.items():
        ours = median_scores(sweepd, problem, TRIALS, repeats, rng)
        theirs = median_scores(optuna_default, problem, TRIALS, repeats, rng)
        report(f"{kind}, {name}, beside Optuna's default", ours, theirs, "trials", 0.5)


def conditional(repeats, rng):
    compare_trials("conditional", problems.CONDITIONAL, repeats, rng)


def objectives(repeats, rng):
    compare_trials("two objectives", problems.TWO_OBJECTIVES, repeats, rng)


def rungs(repeats, rng):
    budget = FULL_TRIALS * RUNGS[-1]
    for name, problem in problems.RUNGS.items():
        ours = median_scores(with_rungs, problem, budget, repeats, rng)
        for peer, target in ((full_length, 1 / 3), (hyperband, 1)):
            theirs = median_scores(peer, problem, budget, repeats, rng)
            report(f"rungs, {name}, beside {peer.__name__}", ours, theirs, "epochs", target)


def busy_share(spans):
    """The share of the slots' time in trials, from the first one's start to the last one's."""
    first, last = min(spans)[0], max(spans)[0]
    return sum(min(end, last) - start for start, end in spans) / (SLOTS * (last - first))


def busy(repeats, rng):
    """Every fourth trial sleeps for ten seconds, and the others for one."""
    config = f"executors.local.slots = {SLOTS}"
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder), config).start() as daemon:
        run = daemon.wait(daemon.submit(SLEEPS), 300)["id"]
        attempts = [item["attempts"][0] for item in daemon.items(run)[:BUSY_TRIALS]]
    ends = ("started_at", "ended_at")
    ours = [[datetime.fromisoformat(each[end]).timestamp() for end in ends] for each in attempts]
    theirs = []

    def objective(trial):
        cost, start = trial.suggest_float("x", 1, 2), time.time()
        subprocess.run(["sleep", "10" if trial.number % 4 == 1 else "1"], check=True)
        theirs.append((start, time.time()))
        return cost

    optuna.create_study().optimize(objective, n_trials=BUSY_TRIALS, n_jobs=SLOTS)
    print(f"busy slots: {busy_share(ours):.1%} (target 90%); Optuna's {busy_share(theirs):.1%}")
