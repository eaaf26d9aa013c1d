"""What every tuner must do."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, cast

import pytest

from sweepd.plugin import Interval, Params, Study, Trial, TunerType

Space: TypeAlias = Mapping[str, Interval | Sequence[str | int | float | bool]]

_MIXED: Space = {
    "threads": Interval(min=1, max=64),
    "buffer": Interval(min=4096, max=2**30, log=True),
    "rate": Interval(min=1e-6, max=0.1, log=True),
    "fill": Interval(min=0.1, max=0.95, step=0.2),
    "stride": Interval(min=-8, max=9, step=4),
    "fixed": Interval(min=3, max=3),
    "mode": ["fast", "3.10", 7, True],
}
_PLANE: Space = {"x": Interval(min=0.0, max=1.0), "y": Interval(min=0.0, max=1.0)}


def _study(tuner: TunerType, space: Space, count: int, run: Callable[[Params], Trial]) -> Study:
    study = Study(space, (), seed=1)
    for _ in range(count):
        point = tuner.suggest(study)
        assert study.holds(point), f"{point} is outside the space"
        study = Study(space, (*study.trials, run(point)), study.seed)
    return study


def _by_threads(params: Params) -> Trial:
    return Trial(params, "succeeded", (cast(int, params["threads"]) - 20) ** 2 - 100.0)


def _bowl(params: Params) -> Trial:
    x, y = cast(float, params["x"]), cast(float, params["y"])
    return Trial(params, "succeeded", math.hypot(x - 0.7, y - 0.2))


class TunerContract:
    """The tests that every tuner must pass. Subclass this with a `TunerType` fixture, `tuner`."""

    def test_points_lie_in_a_mixed_space_and_differ(self, tuner: TunerType) -> None:
        study = _study(tuner, _MIXED, 16, _by_threads)
        assert len({repr(trial.params) for trial in study.trials}) == 16

    def test_a_restart_gives_the_same_point(self, tuner: TunerType) -> None:
        trials = _study(tuner, _PLANE, 14, _bowl).trials
        for count in (0, 3, 13):
            assert tuner.suggest(Study(_PLANE, trials[:count], seed=1)) == trials[count].params

    def test_the_seed_matters(self, tuner: TunerType) -> None:
        trials = [_bowl({"x": 0.5, "y": 0.5})]
        assert tuner.suggest(Study(_PLANE, trials, 1)) != tuner.suggest(Study(_PLANE, trials, 2))

    def test_later_trials_are_better_than_early_ones(self, tuner: TunerType) -> None:
        costs = [trial.cost or 0 for trial in _study(tuner, _PLANE, 40, _bowl).trials]
        assert sum(costs[-10:]) < sum(costs[:10])
        assert min(costs) < 0.1

    def test_it_carries_on_when_every_trial_fails(self, tuner: TunerType) -> None:
        study = _study(tuner, _PLANE, 14, lambda params: Trial(params, "failed"))
        assert len({repr(trial.params) for trial in study.trials}) == 14

    def test_it_carries_on_when_all_costs_are_equal(self, tuner: TunerType) -> None:
        study = _study(tuner, _PLANE, 14, lambda params: Trial(params, "succeeded", 0.0))
        assert len({repr(trial.params) for trial in study.trials}) == 14

    def test_a_pending_point_is_not_proposed_again(self, tuner: TunerType) -> None:
        trials = list(_study(tuner, _PLANE, 12, _bowl).trials)
        for _ in range(4):
            study = Study(_PLANE, tuple(trials), seed=1)
            point = tuner.suggest(study)
            assert study.is_new(point)
            trials.append(Trial(point, "pending"))

    def test_it_searches_a_conditional_space(self, tuner: TunerType) -> None:
        if not tuner.takes_conditions:
            pytest.skip("the tuner does not take conditions")
        space: Space = {"shape": ["flat", "bowl"], **_PLANE, "z": Interval(min=0.0, max=1.0)}
        when = {"x": {"shape": ["bowl"]}, "y": {"shape": ["bowl"]}, "z": {"shape": ["flat"]}}
        trials: list[Trial] = []
        for _ in range(40):
            study = Study(space, tuple(trials), 1, when)
            point = study.active(tuner.suggest(study))
            assert study.holds(point)
            trials.append(_bowl(point) if "x" in point else Trial(point, "succeeded", 0.6))
        assert min(trial.costs for trial in trials) < (0.1,)

    def test_it_spreads_along_the_front_of_two_objectives(self, tuner: TunerType) -> None:
        if not tuner.takes_several_objectives:
            pytest.skip("the tuner does not take several objectives")

        def run(params: Params) -> Trial:
            x, miss = cast(float, params["x"]), abs(cast(float, params["y"]) - 0.2)
            return Trial(params, "succeeded", 1 + x + miss, other_costs=[2 - x + miss])

        late = _study(tuner, _PLANE, 40, run).trials[20:]
        close = [trial.costs[0] for trial in late if sum(trial.costs) < 3.3]
        assert len(close) >= 10
        assert max(close) - min(close) > 0.5

    def test_it_finds_good_points_that_keep_a_constraint(self, tuner: TunerType) -> None:
        def run(params: Params) -> Trial:
            excess = {"p99": cast(float, params["x"]) - 0.3}
            return Trial(params, "succeeded", _bowl(params).cost, excess)

        trials = _study(tuner, _PLANE, 40, run).trials
        assert min(trial.cost or 0 for trial in trials if trial.is_feasible) < 0.47
