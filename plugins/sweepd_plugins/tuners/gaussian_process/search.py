"""Choosing the next trial: the most expected improvement, if it runs and keeps the constraints."""

import functools
from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtr

from sweepd.plugin import Interval, Params, Study, Trial
from sweepd_plugins.tuners.gaussian_process.process import Array, Process

_OPENING_TRIALS = 10
_MIN_TO_MODEL = 3
# Fitting costs the cube of this.
_MAX_TO_MODEL = 150
_BOXES_KEPT = 100
_LAST_RESORT = 1e6
_NOTCHES = 2000
_SPREADS = (0.1, 0.03, 0.01, 0.002)


def suggest(study: Study) -> Params:
    rng = np.random.default_rng([study.seed, len(study.trials)])
    succeeded = [trial for trial in study.trials if trial.state == "succeeded"]
    opening = min(_OPENING_TRIALS, 3 + 3 * len(study.space))
    cube = _Cube(study)
    if len(study.trials) < opening or len(succeeded) < _MIN_TO_MODEL:
        # In many dimensions most uniform points lie near an edge, where they teach least.
        # Once the opening has failed to find what works, the edges get their turn.
        inward = 2 if len(study.trials) < opening else 1
        points = cube.snap(rng.beta(inward, inward, (30, len(study.space))))
        scores = _clearance(points, cube.of(study.trials))
    else:
        points, scores = _climb(_Promise(study, cube), cube, rng)
    ranked = (study.point_at(points[at].tolist()) for at in np.argsort(-scores, kind="stable"))
    return next(filter(study.is_new, ranked), None) or study.random_new_point() or {}


def _clearance(points: Array, tried: Array) -> Array:
    # Opening trials keep apart. A cap on the reward stops them from seeking out the corners.
    distances = np.linalg.norm(points[:, None] - tried[None], axis=2).min(axis=1, initial=np.inf)
    return np.asarray(np.minimum(distances, np.sort(distances)[len(distances) // 2]))


def _climb(promise: "_Promise", cube: "_Cube", rng: np.random.Generator) -> tuple[Array, Array]:
    """Search from random points, by ever smaller moves from the best. This suits mixed spaces."""
    width = len(cube.categorical)
    points = np.r_[cube.snap(rng.random((600, width))), promise.leaders]
    scores = promise(points)
    for spread in _SPREADS:
        starts = np.r_[points[np.argsort(-scores)[:4]], promise.leaders[:2]].repeat(50, axis=0)
        moved = starts + spread * rng.standard_normal(starts.shape)
        jumps = rng.random(starts.shape) < np.where(cube.discrete, 0.5, 0.1) / width
        moved = cube.snap(np.where(jumps, rng.random(starts.shape), moved.clip(0, 1)))
        points, scores = np.r_[points, moved], np.r_[scores, promise(moved)]
    return points, scores


class _Cube:
    """The space as a unit cube. A list of numbers keeps its order; other lists are categories.

    An inactive parameter rests in the middle, so that it tells no two points apart.
    """

    def __init__(self, study: Study) -> None:
        self._study, self._space = study, study.space
        dimensions = study.space.values()
        self.categorical = np.array([not _is_ordered(each) for each in dimensions])
        self.discrete = np.array([not isinstance(d, Interval) or bool(d.size) for d in dimensions])

    def of(self, trials: Sequence[Trial]) -> Array:
        rows = [[self._share(name, t.params.get(name)) for name in self._space] for t in trials]
        return np.array(rows).reshape(len(rows), len(self._space))

    def _share(self, name: str, value: object) -> float:
        if value is None:
            return 0.5
        if isinstance(dimension := self._space[name], Interval):
            return dimension.share(cast(float, value))
        return ([*map(repr, dimension)].index(repr(value)) + 0.5) / len(dimension)

    def _is_active(self, name: str, points: Array) -> NDArray[np.bool_]:
        found = np.ones(len(points), bool)
        for parent, values in self._study.when.get(name, {}).items():
            shares = points[:, list(self._space).index(parent), None]
            wanted = [self._share(parent, value) for value in values]
            found &= np.isclose(shares, wanted).any(axis=1) & self._is_active(parent, points)
        return found

    def snap(self, points: Array) -> Array:
        """Move points onto values that can be tried, so that the model judges what would run."""
        for column, dimension in enumerate(self._space.values()):
            if not isinstance(dimension, Interval):
                count = len(dimension)
                points[:, column] = (
                    (points[:, column] * count // 1).clip(0, count - 1) + 0.5
                ) / count
            elif dimension.size:
                nearest = (points[:, column] * _NOTCHES).round().astype(int)
                points[:, column] = _notches(dimension)[nearest]
        for name in self._study.when:
            points[~self._is_active(name, points), list(self._space).index(name)] = 0.5
        return points


@functools.lru_cache(maxsize=256)
def _notches(interval: Interval) -> Array:
    """Return, for evenly spaced shares, the share of the nearest value that can be tried."""
    return np.array([interval.share(interval.at(n / _NOTCHES)) for n in range(_NOTCHES + 1)])


def _is_ordered(dimension: Interval | Sequence[object]) -> bool:
    if isinstance(dimension, Interval):
        return True
    numbers = [each for each in dimension if type(each) in (int, float)]
    ascending = sorted(cast(list[float], numbers))
    return len(dimension) > 2 and list(dimension) in (ascending, ascending[::-1])


class _Promise:
    """The log of the expected improvement times the chance of a usable result.

    With several objectives, the improvement is the volume that a point would add to the front.
    """

    def __init__(self, study: Study, cube: _Cube) -> None:
        ended = _worth_modelling([trial for trial in study.trials if trial.state != "pending"])
        succeeded = [trial for trial in ended if trial.state == "succeeded"]
        points, rungs = cube.of(succeeded), _Rungs(succeeded, cube)
        self._at_last_rung = rungs.at_last
        costs = [
            rungs.aligned(_evened(each)) for each in np.array([r.costs for r in rungs.results]).T
        ]
        # Expecting the worst of the unknown keeps the search out of far corners.
        self._costs = [rungs.fit(each, far_away=each.max()) for each in costs]
        excesses = [
            rungs.aligned(np.array([result.excess[name] for result in rungs.results]))
            for name in succeeded[0].excess
        ]
        self._limits = [rungs.fit(_softened(each)) for each in excesses]
        has_failed = np.array([trial.latest.state == "failed" for trial in ended])
        if has_failed.any():
            where = rungs.at_last(cube.of(ended))
            self._limits.append(Process(where, np.where(has_failed, 1.0, -1.0), rungs.categorical))
        # With many parameters a fitted process is too sure of itself, and settles too soon; with
        # few, it roams when it should polish.
        width = np.mean([len(trial.params) for trial in ended])
        # The search for a front spreads out by itself.
        self._curiosity = 0.5 if len(costs) > 1 else float(np.clip(0.4 * width - 0.3, 0.5, 2))
        # The model's view of the best trials, since the best measurements were partly luck.
        believed = self._believed(points)
        feasible = np.all(
            [np.ones(len(points), bool), *(e[rungs.latest] <= 0 for e in excesses)], 0
        )
        beaten = _times_beaten(believed, believed[feasible] if feasible.any() else believed)
        order = np.lexsort((np.arange(len(points))[::-1], beaten, ~feasible))
        self.leaders = points[order[: max(5, (beaten[feasible] == 0).sum())]]
        # Failed and pending points are taken to hold no gain, or they would stay tempting.
        others = [trial for trial in ended if trial.state == "failed"]
        others += [trial for trial in study.trials if trial.state == "pending"]
        reached = believed[feasible]
        if others:
            unknown = cube.of(others)
            supposed = self._believed(unknown)
            if len(reached):
                supposed = supposed.clip(reached.min(axis=0))
                reached = np.r_[reached, supposed]
            for process, values in zip(self._costs, supposed.T, strict=True):
                process.suppose(rungs.at_last(unknown), values)
        self._boxes = _unbeaten_boxes(reached) if len(reached) else None

    def _believed(self, points: Array) -> Array:
        return np.array([each.predict(self._at_last_rung(points))[0] for each in self._costs]).T

    def __call__(self, points: Array) -> Array:
        points = self._at_last_rung(points)
        predicted = [process.predict(points) for process in self._costs]
        if self._boxes is None:
            score = np.log([deviation for _, deviation in predicted]).sum(axis=0)
        else:
            sides = [
                _log_reach(mean, self._curiosity * deviation, self._boxes[:, :, objective])
                for objective, (mean, deviation) in enumerate(predicted)
            ]
            score = np.logaddexp.reduce(np.sum(sides, axis=0), axis=1)
        for limit in self._limits:
            excess, doubt = limit.predict(points)
            score += log_ndtr(-excess / doubt)
            if self._boxes is not None:
                # Forbidden ground is never measured, so its promise would never fade.
                score -= _LAST_RESORT * (excess > -doubt / 2)
        return np.asarray(score)


class _Rungs:
    """Every result of some trials. If they have reached several rungs, that is one more column."""

    def __init__(self, trials: Sequence[Trial], cube: _Cube) -> None:
        climbs = [[r for r in (trial, *trial.later) if r.state == "succeeded"] for trial in trials]
        self.results = [result for climb in climbs for result in climb]
        self.latest = np.cumsum([len(climb) for climb in climbs]) - 1
        """For each trial, the position of its last result."""
        self._rungs = np.concatenate([np.arange(len(climb)) for climb in climbs])
        self._points, self.categorical = cube.of(self.results), cube.categorical
        if top := self._rungs.max():
            self._points = np.c_[self._points, 1 - self._rungs / top]
            self.categorical = np.r_[self.categorical, False]

    def at_last(self, points: Array) -> Array:
        return np.c_[points, np.zeros(len(points))] if self._rungs.any() else points

    def aligned(self, values: Array) -> Array:
        """Shift each rung's values by what trials usually gain on their way to the highest."""
        gains, aligned = np.diff(values, prepend=0), values.astype(float)
        for rung in range(1, self._rungs.max() + 1):
            aligned[self._rungs < rung] += np.median(gains[self._rungs == rung])
        return aligned

    def fit(self, values: Array, far_away: float | None = None) -> Process:
        return Process(self._points, values, self.categorical, far_away)


def _times_beaten(costs: Array, rivals: Array) -> NDArray[np.int_]:
    mine, theirs = costs[:, None], rivals[None]
    return np.asarray(((theirs <= mine).all(axis=2) & (theirs < mine).any(axis=2)).sum(axis=1))


def _unbeaten_boxes(reached: Array) -> Array:
    """Cut the region that no point of `reached` beats into boxes, each with its two corners.

    It ends well beyond the front's worst values, so that the front's ends are worth extending.
    """
    front = np.unique(reached[_times_beaten(reached, reached) == 0], axis=0)
    margin = np.maximum(np.ptp(front, axis=0), reached.std(axis=0)) + 1e-8
    boxes = [np.array([np.full(len(margin), -np.inf), front.max(axis=0) + margin])]
    for point in front:
        pieces = []
        for box in boxes:
            if not (point < box[1]).all():
                pieces.append(box)
                continue
            for objective in np.flatnonzero(point > box[0]):
                pieces.append(box.copy())
                pieces[-1][1, objective] = box[0, objective] = point[objective]
        boxes = pieces
    # With three objectives or more, the boxes grow many. The largest hold most of the promise.
    found = np.array(boxes)
    sizes = (found[:, 1] - found[:, 0].clip(front.min(axis=0) - margin)).prod(axis=1)
    return found[np.argsort(-sizes, kind="stable")[:_BOXES_KEPT]]


def _log_reach(mean: Array, deviation: Array, sides: Array) -> Array:
    """Return, for each point and each box's side, the log of the length that it should beat."""
    ends, places = np.unique(sides, return_inverse=True)
    leads = ((ends - mean[:, None]) / deviation[:, None]).clip(-1e6)
    low, high = _log_improvement(leads)[:, places.reshape(sides.shape)].transpose(2, 0, 1)
    share = (-np.expm1(low - high)).clip(1e-300)
    return np.asarray(np.log(deviation)[:, None] + high + np.log(share))


def _log_improvement(lead: Array) -> Array:
    """Return log E[max(0, lead + Z)] for a standard normal Z or, far behind, its asymptote."""
    near = lead.clip(-6)
    exact = np.log(near * ndtr(near) + np.exp(-(near**2) / 2) / np.sqrt(2 * np.pi))
    return np.asarray(exact - (lead**2 - near**2) / 2)


def _worth_modelling(trials: Sequence[Trial]) -> list[Trial]:
    """Thin a long study to its best trials and an even sample of all."""
    if len(trials) <= _MAX_TO_MODEL:
        return list(trials)
    costs = {at: trial.costs for at, trial in enumerate(trials) if trial.is_feasible}
    table = np.array(list(costs.values()), ndmin=2)
    beaten = dict(zip(costs, _times_beaten(table, table), strict=False))
    order = sorted(
        range(len(trials)), key=lambda at: (-len(trials[at].later), beaten.get(at, len(trials)))
    )
    even = np.linspace(0, len(trials) - 1, _MAX_TO_MODEL // 2).astype(int)
    return [trials[at] for at in sorted({*order[: _MAX_TO_MODEL // 2], *even.tolist()})]


def _evened(costs: Array) -> Array:
    """Even out values by their logs, since times span orders of magnitude with relative noise.

    Rates come negated. Their logs would magnify the worst results, so they go by their roots.
    """
    if costs.min() > 0:
        return np.log(costs)
    return -np.sqrt(-costs) if costs.max() <= 0 else costs / np.abs(costs).max()


def _softened(excess: Array) -> Array:
    """Keep the sign, and stop a wild miss from drowning the near ones."""
    return np.asarray(np.arcsinh(excess / (np.median(np.abs(excess)) or 1)))
