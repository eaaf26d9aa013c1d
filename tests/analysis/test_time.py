import dataclasses
import random

import pytest

from sweepd.analysis.answers import Timing
from sweepd.analysis.kinds.time import TimeStrategy
from sweepd.analysis.objective import Goal
from sweepd.model.base.errors import Refused
from sweepd.model.metrics.metric import Metric
from sweepd.model.run.sample import Duet, Timed
from tests.support.samples import play


def timed(costs, noise=0.02, seed=0, drift=0, measure=None, **changes):
    """Each item takes a second of the budget."""
    rng, level = random.Random(seed), [1.0]

    def noisy(item):
        level[0] *= 1 + drift
        return costs[item.params["command"]] * level[0] * rng.lognormvariate(0, noise)

    strategy = TimeStrategy(
        points=[{"command": name} for name in costs],
        build=None,
        goal=Goal(),
        seed=seed,
        method=Timed(),
        max_time=200,
    )
    conclusion, samples = play(lambda: dataclasses.replace(strategy, **changes), measure or noisy)
    return conclusion.answer, samples


def sheet_of(answer):
    return Timing(answer).sheet()


def exactly(turns):
    return {"min_turns": turns, "max_turns": turns}


def test_a_plain_order_is_found_in_ten_turns_with_ratios_that_hold_the_truth():
    answer, samples = timed({"b": 3, "a": 1, "c": 1.5})
    assert (answer["fastest"], answer["tied"], len(samples)) == ("a", [], 30)
    for entry, truth in zip(answer["commands"], (3, 1, 1.5), strict=True):
        assert entry["ratio_low"] <= truth <= entry["ratio_high"] < 1.2 * truth
    assert sheet_of(answer).lines[1].startswith("'a' is 3.0x faster (2.")


@pytest.mark.parametrize(("count", "max_time"), [(2, 100), (2, 8), (4, 60)])
def test_like_commands_are_seldom_called_different_on_a_drifting_host(count, max_time):
    costs = dict.fromkeys("abcd"[:count], 1)
    answers = [timed(costs, 0.2, n, drift=0.02, max_time=max_time)[0] for n in range(100)]
    assert sum(len(answer["tied"]) < count - 1 for answer in answers) <= 8


def test_it_says_when_it_cannot_tell_and_what_may_decide():
    lines = sheet_of(timed({"a": 1, "b": 1.05}, 0.3, max_time=30)[0]).lines
    assert lines[0].startswith("Cannot tell") and "--duet" in lines[-1]
    assert "too few runs; --runs 12" in timed({"a": 1, "b": 9}, **exactly(1))[0]["notes"][0]
    assert "are the same" in sheet_of(timed({"a": 1, "b": 1}, 0.005)[0]).lines[0]


def test_slow_commands_get_an_order_from_the_few_turns_that_fit():
    answer, samples = timed({"a": 1, "b": 2}, max_time=7)
    slower = answer["commands"][1]
    assert (len(samples), slower["verdict"]) == (6, "slower")
    assert 1.5 < slower["ratio_low"] < 2 < slower["ratio_high"]


def test_runs_are_exact_and_a_count_takes_two():
    assert len(timed({"a": 1, "b": 9}, max_time=None, **exactly(37))[1]) == 74
    costs = {"a": 1000, "b": 1100}
    answer, samples = timed(
        costs,
        measure=lambda item: [Metric("instructions", costs[item.params["command"]], "", "lower")],
        goal=Goal("instructions"),
    )
    assert (len(samples), answer["tied"]) == (4, [])


def test_in_duets_each_command_meets_each_other():
    answer, samples = timed({"a": 1, "b": 2, "c": 4}, method=Duet(), **exactly(10))
    pairs = zip(samples[::2], samples[1::2], strict=True)
    met = ["".join(sorted(each.params["command"] for each in pair)) for pair in pairs]
    assert met == ["ab", "ac", "bc"] * 10
    assert [e["ratio"] for e in answer["commands"]] == pytest.approx([1, 2, 4], rel=0.05)


def test_a_failed_candidate_leaves_no_order():
    answer, samples = timed({"a": 1, "b": 2}, measure=lambda item: item.repetition < 3 or "exit 1")
    assert (answer, len(samples)) == ({}, 20)


def test_several_metrics_that_could_rank_are_refused():
    suite = [Metric("t", 1, "seconds", "lower", {"name": name}) for name in "xy"]
    with pytest.raises(Refused, match="several metrics could rank"):
        timed({"a": 1, "b": 2}, measure=lambda item: suite, goal=Goal("t"))
