import numpy as np
import pytest
from scipy.optimize import check_grad

from sweepd.plugin import Interval, Study, Trial
from sweepd.testing.tuner import TunerContract
from sweepd_plugins.tuners.gaussian_process import register_tuners, search
from sweepd_plugins.tuners.gaussian_process.process import Process

(TUNER,) = register_tuners()
PLANE = {"x": Interval(min=0.0, max=1.0), "y": Interval(min=0.0, max=1.0)}


class TestContract(TunerContract):
    @pytest.fixture
    def tuner(self):
        return TUNER


def run(space, count, measure, trials=()):
    trials = list(trials)
    for _ in range(count):
        point = TUNER.suggest(Study(space, tuple(trials), seed=3))
        cost = measure(**point)
        trials.append(Trial(point, "failed" if cost is None else "succeeded", cost))
    return trials


def test_it_finds_the_best_of_a_mixed_space():
    space = {
        "codec": ["a", "b", "c"],
        "threads": Interval(min=1, max=32),
        "buffer": Interval(min=1, max=10**6, log=True),
    }

    def time(codec, threads, buffer):
        return {"a": 2, "b": 1, "c": 3}[codec] * (
            1 + (threads / 12 - 1) ** 2 + np.log10(buffer / 1000) ** 2 / 9
        )

    assert min(trial.cost for trial in run(space, 35, time)) < 1.02


def test_it_learns_to_keep_out_of_a_region_that_fails():
    trials = run(PLANE, 40, lambda x, y: None if x > 0.5 else 2 - x + (y - 0.5) ** 2)
    assert min(trial.cost for trial in trials if trial.cost) < 1.56
    assert sum(trial.state == "failed" for trial in trials[10:]) < 15


def test_a_long_study_is_modelled_in_part():
    points = np.random.default_rng(0).random((400, 2)).tolist()
    earlier = [Trial({"x": x, "y": y}, "succeeded", 1 + (x - 0.3) ** 2 + y) for x, y in points]
    assert run(PLANE, 1, lambda x, y: 1 + (x - 0.3) ** 2 + y, earlier)[-1].cost < 1.02


def test_the_gradient_is_that_of_the_misfit():
    points = np.random.default_rng(0).random((12, 3)).round(1)
    process = Process(points, np.sin(points @ [1, 2, 3]), np.array([False, True, False]))
    gaps = process._gaps(points, points)
    misfit, gradient = (lambda logs, n=n: process._misfit(logs, gaps)[n] for n in (0, 1))
    assert check_grad(misfit, gradient, np.array([-1, 0, 0.5, 0.2, -3.0])) < 1e-4


@pytest.mark.parametrize("objectives", [1, 2, 3, 4])
def test_the_boxes_cover_just_what_no_trial_beats(objectives):
    rng = np.random.default_rng(objectives)
    reached = rng.random((8, objectives))
    boxes = search._unbeaten_boxes(reached)
    points = rng.uniform(-0.5, boxes[:, 1].max(axis=0), (500, objectives))[:, None]
    inside = ((boxes[:, 0] <= points) & (points < boxes[:, 1])).all(axis=2).sum(axis=1)
    is_beaten = (reached <= points).all(axis=2).any(axis=1)
    assert inside.tolist() == (~is_beaten).tolist()
