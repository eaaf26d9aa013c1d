import itertools
import random
from collections import Counter

from sweepd.analysis.kinds.race import RaceStrategy
from sweepd.analysis.objective import Goal
from sweepd.analysis.results import build_results
from tests.support.samples import play


def race(costs, noise=0.0, seed=0, fails=lambda item: False, drift=1.0, **keys):
    clock = itertools.count()
    rng = random.Random(seed)
    fields = [({}, [{"c": c} for c in range(len(costs))])]
    keys = {"workload_names": (), "build": None, "goal": Goal(), "max_runs": 70} | keys
    _, samples = play(
        lambda: RaceStrategy(fields=fields, seed=seed, **keys),
        lambda item: (
            "exit 1"
            if fails(item)
            else costs[item.params["c"]] * rng.gauss(1, noise) * drift ** next(clock)
        ),
    )
    assert len({(s.params["c"], s.repetition) for s in samples}) == len(samples)
    (workload,) = build_results(
        samples, workload_names=(), objective=None, declared=(), needs_objective=True
    )["workloads"]
    best = workload["best"] and workload["best"]["c"]
    return best, [each["c"] for each in workload["tied"]], Counter(s.params["c"] for s in samples)


def test_runs_go_to_the_contenders_and_find_a_slim_lead():
    races = [race([1 + c / 100 for c in (*range(20, 1, -1), 0)], 0.03, seed) for seed in range(60)]
    assert sum(best == 19 for best, _, _ in races) >= 55
    assert max(runs.total() for _, _, runs in races) <= 70
    assert all(runs[0] <= 3 < runs[best] for best, _, runs in races)


def test_a_clear_winner_ends_the_race_early():
    best, tied, runs = race([2, 1, 3, 4], 0.01)
    assert (best, tied) == (1, [])
    assert runs.total() < 25


def test_equal_candidates_are_reported_as_tied():
    races = [race([1, 1, 2], 0.03, seed, max_runs=40) for seed in range(60)]
    assert sum({best, *tied} == {0, 1} for best, tied, _ in races) >= 56


def test_exact_ties_do_not_use_up_the_budget():
    best, tied, runs = race([5, 3, 3])
    assert ({best, *tied}, runs[1], runs[2]) == ({1, 2}, 4, 4)


def test_a_candidate_that_fails_is_out():
    best, _, runs = race(
        [1, 2, 3], fails=lambda item: (item.params["c"], item.repetition) == (0, 1)
    )
    assert (best, runs[0]) == (1, 2)
    assert race([1, 2], fails=lambda item: True) == (None, [], {0: 1, 1: 1})


def test_opening_repetitions_give_way_to_the_budget():
    assert race([1, 2, 3], 0.01, repetitions=5, max_runs=7)[2].total() <= 7
    assert min(race([1, 2, 3], 0.01, repetitions=5)[2].values()) == 5


def test_time_that_runs_out_leaves_the_leader_so_far():
    best, _, runs = race([2, 1, 3], 0.01, repetitions=20, max_time=10)
    assert (best, runs) == (1, {0: 3, 1: 3, 2: 3})


def test_a_slowing_machine_neither_hides_a_slow_candidate_nor_crowns_it():
    for seed in range(20):
        best, tied, _ = race([2.5, 1.05, 1, 1.02], 0.1, seed, drift=1.04, max_runs=40)
        assert 0 not in (best, *tied)
