import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweepd.analysis.kinds.tune import TuneStrategy
from sweepd.analysis.objective import Goal
from sweepd.model.base.errors import Refused
from sweepd.model.sweep.search import Interval, Tune
from tests.support.samples import play, seconds


def tune(measure, suggest=lambda study: study.random_new_point(), options=None, **keys):
    settings = {
        "workloads": [{}],
        "workload_names": ["w"],
        "build": None,
        "goal": Goal(),
        "tune": Tune(**{"space": {"x": {"min": 1, "max": 10}}} | keys),
        "suggest": suggest,
    }
    conclusion, samples = play(lambda: TuneStrategy(**settings | (options or {})), measure)
    points = {role: [s.params for s in samples if s.role == role] for role in ("trial", "leader")}
    return conclusion, points["trial"], points["leader"], samples


def by_x(item):
    return item.params["x"]


def xs(points):
    return sorted({point["x"] for point in points})


def test_a_finite_space_is_used_up_without_repeats_even_by_a_stubborn_tuner():
    conclusion, trials, leaders, _ = tune(by_x, lambda study: {"x": 4}, trials=50)
    assert sorted(point["x"] for point in trials) == list(range(1, 11))
    assert (xs(leaders), len(leaders)) == ([1, 2, 3], 15)
    assert (conclusion.answer, conclusion.failure) == ({"trials": 10}, "")


def test_leaders_get_repetition_numbers_that_no_trial_had():
    *_, samples = tune(by_x, options={"repetitions": 2})
    assert len({(s.params["x"], s.repetition) for s in samples}) == len(samples) == 20 + 15


def test_trials_proposed_together_are_shown_as_pending():
    pending = []

    def suggest(study):
        pending.append(sum(trial.state == "pending" for trial in study.trials))
        return study.random_new_point()

    tune(by_x, suggest, {"slots": 3}, trials=7)
    assert pending == [0, 1, 2, 0, 1, 2, 0]


def test_each_workload_has_its_own_trials_and_winner():
    workloads = [{"w": 2}, {"w": 9}]
    _, trials, leaders, _ = tune(
        lambda item: abs(item.params["x"] - item.params["w"]),
        options={"workloads": workloads},
        leaders=1,
        leader_runs=1,
    )
    assert (len(trials), leaders) == (20, [{"w": 2, "x": 2}, {"w": 9, "x": 9}])


def test_failed_and_out_of_bounds_trials_never_lead():
    def measure(item):
        x = item.params["x"]
        return "exit 1" if x == 5 else [seconds(x), seconds(1 / x, "p99")]

    _, _, leaders, _ = tune(measure, constraints={"p99": {"max": 0.25}})
    assert xs(leaders) == [4, 6, 7]


def test_when_the_leaders_fail_afresh_the_next_best_are_measured():
    def measure(item):
        return "exit 1" if item.role == "leader" and item.params["x"] < 4 else item.params["x"]

    conclusion, _, leaders, _ = tune(measure)
    assert (xs(leaders), conclusion.failure) == ([1, 2, 3, 4, 5, 6], "")


@pytest.mark.parametrize(
    ("measure", "failure"),
    [
        (lambda item: "exit 7", "none of 10 trials succeeded: exit 7"),
        (lambda item: 99, "none of 10 trials kept the constraints"),
        (lambda item: 1 if item.role == "trial" else 99, "no leader succeeded and kept"),
    ],
)
def test_without_a_winner_the_run_fails(measure, failure):
    assert tune(measure, constraints={"wall_time": {"max": 9}})[0].failure.startswith(failure)


def test_the_baseline_goes_first_and_is_measured_beside_the_leaders():
    _, trials, leaders, _ = tune(by_x, baseline={"x": 8})
    assert (trials[0], xs(leaders)) == ({"x": 8}, [1, 2, 3, 8])


def test_excluded_points_are_never_run():
    _, trials, _, _ = tune(by_x, options={"allows": lambda params: params["x"] % 2})
    assert sorted(point["x"] for point in trials) == [1, 3, 5, 7, 9]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"suggest": lambda study: {"x": 11}}, "proposed x=11, which is outside the space"),
        ({"suggest": lambda study: 1 / 0}, "failed with ZeroDivisionError"),
        ({"constraints": {"wall_tim": {"max": 1}}}, "did you mean 'wall_time'"),
    ],
)
def test_a_broken_tuner_or_constraint_is_named(keys, message):
    with pytest.raises(Refused, match=message):
        tune(by_x, **keys)


POSITIVE = st.integers(1, 2**62) | st.floats(1e-9, 1e9)


@given(st.tuples(POSITIVE, POSITIVE), st.none() | POSITIVE, st.booleans(), st.floats(0, 1))
def test_every_share_gives_a_value_of_the_interval(ends, step, log, share):
    interval = Interval(min=min(ends), max=max(ends), step=step, log=log)
    value = interval.at(share)
    assert value in interval
    assert isinstance(value, int) == interval.whole
    assert 0 <= interval.share(value) <= 1


def test_steps_of_a_tenth_are_written_as_people_write_them():
    _, trials, _, _ = tune(by_x, space={"x": {"min": 0.1, "max": 0.45, "step": 0.1}})
    assert xs(trials) == [0.1, 0.2, 0.3, 0.4]


def test_trials_stop_in_time_to_measure_the_leaders():
    space = {"x": {"min": 1, "max": 1000}}
    conclusion, trials, leaders, _ = tune(by_x, options={"max_time": 60}, trials=99, space=space)
    assert (len(trials), len(leaders)) == (45, 15)
    assert (conclusion.failure, conclusion.reason) == ("", "45 trials; max_time ran out")
    conclusion, trials, leaders, _ = tune(by_x, options={"max_time": 1})
    assert (len(trials), leaders, conclusion.failure) == (1, [], "")


KERNELS = {
    "degree": {"min": 2, "max": 3, "when": {"kernel": "poly"}},
    "kernel": ["linear", "poly", "rbf"],
    "scaled": {"values": [True, False], "when": {"kernel": ["poly", "rbf"]}},
    "factor": {"values": [1, 2], "when": {"scaled": True}},
}


def test_no_trial_is_spent_on_an_inactive_parameter_even_if_the_tuner_sets_it():
    everything = {"degree": 2, "kernel": "linear", "scaled": True, "factor": 1}
    _, trials, _, _ = tune(lambda item: len(item.params), lambda study: everything, space=KERNELS)
    assert trials[0] == {"kernel": "linear"}
    assert len(trials) == len(set(map(repr, trials))) == 1 + 2 * 3 + 3
    for point in trials:
        assert ("degree" in point) == (point["kernel"] == "poly")
        assert ("factor" in point) == (point.get("scaled") is True)


def test_a_baseline_needs_only_its_active_parameters_and_keeps_no_others():
    baseline = {"kernel": "rbf", "scaled": False, "degree": 3}
    _, trials, _, _ = tune(lambda item: 1, space=KERNELS, baseline=baseline)
    assert trials[0] == {"kernel": "rbf", "scaled": False}


def test_a_trial_that_fails_at_a_later_rung_does_not_lead():
    def measure(item):
        return "exit 1" if item.params == {"x": 1, "epochs": 3} else item.params["x"]

    conclusion, _, leaders, _ = tune(measure, rungs={"epochs": [1, 3, 9]}, leaders=1)
    assert leaders == [{"x": 2, "epochs": 9}] * 5
    assert conclusion.reason == "10 trials, of which 1 failed"


def test_trials_are_promoted_though_none_keeps_a_constraint_at_the_first_rung():
    def measure(item):
        x, epochs = item.params.values()
        return [seconds(x), seconds(100 / x / epochs, "loss")]

    _, _, leaders, _ = tune(measure, rungs={"epochs": [1, 3]}, constraints={"loss": {"max": 4}})
    assert xs(leaders) == [9, 10]


def test_the_baseline_does_not_win_only_because_the_first_leaders_fail_afresh():
    def measure(item):
        return "exit 1" if item.role == "leader" and item.params["x"] < 4 else item.params["x"]

    *_, samples = tune(measure, baseline={"x": 6})
    turns = {
        x: {s.repetition for s in samples if s.role == "leader" and s.params["x"] == x}
        for x in range(1, 11)
    }
    assert [x for x in turns if turns[x]] == [1, 2, 3, 4, 5, 6]
    assert turns[4] == turns[5] == turns[6] - turns[1] and len(turns[4]) == 5


def test_a_winner_is_measured_at_the_last_rung_even_if_time_runs_out():
    conclusion, trials, leaders, _ = tune(by_x, options={"max_time": 3}, rungs={"n": [1, 3, 9]})
    assert leaders == [{"x": xs(trials)[0], "n": 9}]
    assert not conclusion.failure and conclusion.reason.endswith("max_time ran out")
