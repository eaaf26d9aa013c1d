"""Optuna's TPE sampler as a sweepd tuner."""

import random
from typing import Any

from sweepd.plugin import Interval, Params, Study, TunerType, hookimpl


@hookimpl
def register_tuners() -> list[TunerType]:
    return [
        TunerType(
            name="optuna", suggest=suggest, takes_conditions=True, takes_several_objectives=True
        )
    ]


def suggest(study: Study) -> Params:
    """sweepd keeps the trials, so Optuna's study is built anew for each call."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # With the study's seed alone, every opening trial would be the same point.
    seed = random.Random(f"{study.seed}/{len(study.trials)}").getrandbits(32)
    distributions = {name: _distribution(each) for name, each in study.space.items()}
    # Every trial has a result at the first rung, so only those can all be compared.
    results = [trial.costs for trial in study.trials if trial.costs]
    # TPE learns nothing from a failure, so a point without a result counts as the worst.
    worst = [max(costs) for costs in zip(*results, strict=True)] or [0.0]
    rebuilt = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=seed), directions=["minimize"] * len(worst)
    )
    for trial in study.trials:
        rebuilt.add_trial(
            optuna.trial.create_trial(
                params={name: _encode(study.space[name], v) for name, v in trial.params.items()},
                distributions={name: distributions[name] for name in trial.params},
                values=list(trial.costs or worst),
                constraints=dict(trial.excess) if trial.state == "succeeded" else {"ran": 1.0},
            )
        )
    # sweepd drops the parameters that turn out to be inactive.
    asked = rebuilt.ask(distributions).params
    return {name: _decode(dimension, asked[name]) for name, dimension in study.space.items()}


def _distribution(dimension: Any) -> Any:
    """An interval is searched by its share, which leaves steps and log scales to sweepd."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution

    if isinstance(dimension, Interval):
        return FloatDistribution(0, 1)
    return CategoricalDistribution([repr(choice) for choice in dimension])


def _encode(dimension: Any, value: Any) -> float | str:
    return dimension.share(value) if isinstance(dimension, Interval) else repr(value)


def _decode(dimension: Any, asked: Any) -> Any:
    if isinstance(dimension, Interval):
        return dimension.at(asked)
    return next(choice for choice in dimension if repr(choice) == asked)
