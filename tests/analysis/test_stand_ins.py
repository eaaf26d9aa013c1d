"""Duets and instruction counts against a model host, on which each has its real blind spots."""

import dataclasses
import random
import statistics
from typing import NamedTuple

import pytest

from sweepd.analysis.answers import answer_of
from sweepd.analysis.kinds.bisect import BisectStrategy
from sweepd.analysis.kinds.compare import CompareStrategy
from sweepd.analysis.kinds.noise import NoiseStrategy
from sweepd.analysis.objective import Goal
from sweepd.engine.reports.run_text import run_text
from sweepd.model.metrics.measures import built_in_metrics
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import MetricRule
from sweepd.model.run.sample import Conclusion, Counted, Duet, Timed, counts_instructions
from tests.support.samples import sample

DUET, COUNTED = Duet(), Counted()
GOALS = {DUET: Goal(default="cpu_time"), COUNTED: Goal("instructions"), Timed(): Goal()}


class Program(NamedTuple):
    work: float = 1
    sleep: float = 0
    threads: int = 1
    fixed_time: bool = False
    prints: bool = False
    tick: float = 0


def execute(program, method, rng, noise):
    cpu = 1 if program.fixed_time else program.work
    if isinstance(method, Duet):
        cpu /= 2 if program.fixed_time else 1
        measures = {"duet_time": 2 * cpu + program.sleep, "cpu_time": cpu * rng.gauss(1, 0.005)}
    else:
        wall = cpu / program.threads + program.sleep
        measures = {"wall_time": wall * rng.lognormvariate(0, noise), "cpu_time": cpu}
    if counts_instructions(method):
        measures["instructions.valgrind"] = 1e9 * cpu
        if program.fixed_time:
            measures["instructions.valgrind"] *= rng.lognormvariate(0, 0.1)
    measures["cpu_tick"] = program.tick
    metrics = built_in_metrics(measures)
    if program.prints:
        # As Go does, it names the benchmark for the cores that it sees.
        name, value = ("Sort", 2) if isinstance(method, Duet) else ("Sort-2", program.work)
        value *= rng.lognormvariate(0, noise)
        metrics.append(Metric("time", value, "seconds", "lower", {"name": name}, primary=True))
    return metrics, measures


def run(strategy, method, program_of, seed=0, noise=0.005):
    rng, samples = random.Random(seed), []
    for number in range(1000):
        plan = strategy.next_round(number, iter(samples))
        if isinstance(plan, Conclusion):
            return plan.answer | {"failure": plan.failure, "items": len(samples)}
        for item in sorted(plan.items):
            program = program_of(item.build, **item.params)
            metrics, measures = execute(program, plan.method or method, rng, noise)
            keys = {"role": item.role, "build": item.build, "repetition": item.repetition}
            made = sample(item.params, metrics, round=number, **keys)
            span = len(samples), len(samples) + 1
            samples.append(dataclasses.replace(made, measures=measures, span=span))
    raise AssertionError("the strategy never concluded")


def strategy_for(method, head="1", **keys):
    keys = {"points": [{}], "goal": GOALS[method], "max_pairs": 100} | keys
    return CompareStrategy(base="0", head=head, seed=1, method=method, **keys)


def compare(method, base, head, seed=0, noise=0.005, **keys):
    return run(strategy_for(method, **keys), method, {"0": base, "1": head}.get, seed, noise)


def verdicts(answer):
    return {each["name"]: each["verdict"] for each in answer["comparisons"]}


@pytest.mark.parametrize("method", [DUET, COUNTED])
@pytest.mark.parametrize("tolerance", [None, 0.05])
@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        (Program(), Program(sleep=0.3), "worse"),
        (Program(threads=8), Program(), "worse"),
        (Program(threads=8), Program(work=0.9), "worse"),
        (Program(), Program(work=1.1, threads=8), "better"),
    ],
)
def test_time_in_turn_decides_where_the_stand_in_is_blind(method, tolerance, base, head, verdict):
    answer = compare(
        method, base, head, goal=dataclasses.replace(GOALS[method], tolerance=tolerance)
    )
    assert (answer["verdict"], verdicts(answer)) == (verdict, {"wall_time": verdict})
    assert answer["in_turn"] == [{"params": {}, "why": "blind"}]
    assert "Time in turn decides" in answer["notes"][0]


@pytest.mark.parametrize(("method", "name"), [(DUET, "cpu_time"), (COUNTED, "instructions")])
@pytest.mark.parametrize(("work", "verdict"), [(1, "same"), (1.3, "worse"), (0.7, "better")])
def test_otherwise_three_pairs_in_turn_stay_among_the_others(method, name, work, verdict):
    answer = compare(method, Program(), Program(work))
    assert (verdicts(answer), answer["in_turn"]) == ({name: verdict}, [])
    assert {each["name"]: each["pairs"] for each in answer["others"]}["wall_time"] == 3


def test_on_a_noisy_host_like_builds_pass_soon_and_a_wait_is_found():
    like = [compare(COUNTED, Program(), Program(), seed, 0.15) for seed in range(100)]
    assert sum(each["verdict"] == "same" for each in like) >= 97
    assert statistics.median(each["items"] for each in like) <= 12
    slow = [compare(COUNTED, Program(), Program(sleep=0.5), seed, 0.15) for seed in range(50)]
    assert sum(each["verdict"] == "worse" for each in slow) >= 49


def test_a_slowdown_that_is_still_suspected_when_time_runs_out_does_not_pass():
    answer = compare(COUNTED, Program(), Program(sleep=1), max_time=8)
    assert (answer["verdict"], answer["in_turn"][0]["why"]) == ("undecided", "suspected")


def test_each_workload_has_its_own_guard():
    strategy = strategy_for(DUET, points=[{"waits": 0}, {"waits": 1}])
    answer = run(strategy, DUET, lambda build, waits: Program(sleep=waits * int(build)))
    found = [(each["name"], each["verdict"]) for each in answer["comparisons"]]
    assert found == [("cpu_time", "same"), ("wall_time", "worse")]


def test_time_takes_its_stand_ins_min_effect():
    goal = Goal("cpu_time", rules={"cpu_time": MetricRule(min_effect=0.1)})
    assert compare(DUET, Program(), Program(1.05), goal=goal)["verdict"] == "same"


@pytest.mark.parametrize(
    ("method", "objective"),
    [(DUET, None), (DUET, "cpu_time"), (DUET, "time{name=Sort-2}"), (Timed(), "cpu_time")],
)
def test_a_harness_is_judged_by_what_it_prints_in_turn(method, objective):
    base = Program(fixed_time=True, prints=True)
    goal = dataclasses.replace(GOALS[method], objective=objective, tolerance=0.35)
    answer = compare(method, base, base._replace(work=2.2), goal=goal)
    (found,) = answer["comparisons"]
    assert (found["metric"], found["verdict"]) == ("time{name=Sort-2}", "worse")
    assert found["change"] == pytest.approx(1.2, abs=0.05)
    assert compare(method, base, base, goal=goal)["passes"]


@pytest.mark.parametrize("method", [DUET, COUNTED])
def test_a_fixed_time_with_nothing_printed_gives_no_verdict_and_no_false_advice(method):
    base = Program(fixed_time=True)
    answer = compare(method, base, base._replace(work=2.2), passes_undecided=True)
    assert (answer["verdict"], answer["passes"], answer["failure"]) == ("undecided", False, "")
    assert answer["in_turn"][0]["why"] == "fixed_time"
    assert "--" not in " ".join(answer["notes"])


def test_a_coarse_cpu_clock_gives_way_to_wall_time():
    answer = compare(DUET, Program(0.1, tick=0.01), Program(0.104, tick=0.01))
    assert verdicts(answer) == {"wall_time": "worse"}


@pytest.mark.parametrize("method", [DUET, COUNTED])
def test_a_bisection_follows_the_wait_and_not_a_small_change_elsewhere(method):
    commits = [str(at) for at in range(17)]
    strategy = BisectStrategy(ends=strategy_for(method, "16"), commits=commits, max_runs=200)

    def program_of(build):
        return Program(work=1.05 if int(build) >= 3 else 1, sleep=int(int(build) >= 11))

    answer = run(strategy, method, program_of)
    assert (answer["culprit"], answer["metric"]) == ("11", "wall_time")
    assert "Time in turn decides" in answer["ends"]["notes"][0]


@pytest.mark.parametrize(("prints", "methods"), [(True, ["objective"]), (False, [])])
def test_noise_offers_no_measure_that_cannot_move(prints, methods):
    strategy = NoiseStrategy(
        points=[{}],
        build="0",
        goal=Goal(),
        seed=1,
        ruled_out={},
        max_time=None,
        compare_pairs=100,
        compare_time=None,
    )
    answer = run(strategy, Timed(), lambda _: Program(fixed_time=True, prints=prints), noise=0.1)
    assert ([each["method"] for each in answer["methods"]], answer["failure"]) == (methods, "")
    assert "--duet" not in answer["advice"] and "--metric" not in answer["advice"]


def test_notes_and_warnings_go_wherever_the_verdict_goes():
    commits = ["0", "1"]
    strategies = {
        "compare": strategy_for(DUET),
        "bisect": BisectStrategy(ends=strategy_for(DUET), commits=commits, max_runs=200),
    }
    for kind, strategy in strategies.items():
        record = {"id": 1, "sweep": "s", "kind": kind, "phase": "succeeded", "build": "1"}
        record |= {"reason": "", "counts": {"total": 0}, "warnings": ["the tree is dirty"]}
        record["answer"] = run(strategy, DUET, lambda build: Program(sleep=int(build)))
        answer, texts = answer_of(record), [run_text(record, None, None)]
        texts.append(answer.table("markdown"))
        if kind == "compare":
            texts.append(answer.comment())
        assert all("Time in turn decides" in text and "the tree is dirty" in text for text in texts)
