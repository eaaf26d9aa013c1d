"""Which functions changed: matching, intervals, the rounds and the words."""

import dataclasses
import random

import numpy as np
import pytest

from sweepd.analysis.answers import format_profile
from sweepd.analysis.kinds.bisect import BisectStrategy
from sweepd.analysis.kinds.compare import CompareStrategy
from sweepd.analysis.kinds.profile import ProfileStrategy, Profiling, changed_points, worse_commit
from sweepd.analysis.objective import Goal
from sweepd.analysis.profiles.difference import Difference
from sweepd.analysis.profiles.wording import profile_lines
from sweepd.model.base.errors import NotFound
from sweepd.model.metrics.profile import Frame, Profile, pack, unpack_summary
from sweepd.model.run.sample import PROFILED
from tests.support.samples import play, seconds


def summary(stacks, file="a.c", resolution=0.0):
    """`stacks` are folded, as in {"main;parse": 3}."""
    framed = {tuple(Frame(name, file) for name in s.split(";")): cost for s, cost in stacks.items()}
    return unpack_summary(pack(Profile(framed, resolution=resolution)))


def changed(base, head, files=("a.c", "a.c")):
    sides = [[summary(stacks, file)] * 3 for stacks, file in zip((base, head), files, strict=True)]
    return {each["name"]: each for each in Difference(sides).functions() if each["significant"]}


def test_a_new_function_is_named_and_its_caller_is_not():
    found = changed({"main;f": 10}, {"main;f": 10, "main;f;audit": 4})
    assert [(f["name"], f["change"], f["only_in"], f["caller"]) for f in found.values()] == [
        ("audit", 4, "head", "f")
    ]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("apart", "inlined"),
    [
        ({"main;f": 2, "main;f;g": 8}, {"main;f": 10}),
        ({"main;f": 2, "main;f;wrapper;g": 8}, {"main;f": 10}),
        ({"main;f;g": 8, "main;h;g": 3, "main;f": 1}, {"main;f": 9, "main;h;g": 3}),
    ],
)
def test_inlining_is_no_change(apart, inlined, order):
    assert changed(*[apart, inlined][::order]) == {}


def test_an_inlined_function_that_got_slower_counts_as_its_caller():
    [found] = changed({"main;f": 2, "main;f;g": 8}, {"main;f": 13}).values()
    assert (found["name"], found["base"], found["head"], found["inlined"]) == ("f", 10, 13, ["g"])


def test_functions_are_matched_across_binaries_that_are_named_by_build():
    found = changed({"f": 5, "g": 5}, {"f": 5, "g": 7}, files=("bench-old", "bench-new"))
    assert [(f["name"], f["file"], f["change"]) for f in found.values()] == [("g", "bench-new", 2)]


def test_a_few_samples_that_agree_by_chance_blame_nobody():
    sides = [[summary({"f": count}, resolution=1)] * 3 for count in (1, 2)]
    assert not Difference(sides).functions()[0]["significant"]


def test_a_stripped_binary_gets_a_note():
    [note] = Difference([[summary({"": 9, "f": 1}, "bench")] * 3]).notes()
    assert "90% of the cost is in bench" in note and "do not strip" in note


def noisy_functions(rng, planted):
    def run(extra):
        speed = rng.lognormvariate(0, 0.05)
        costs = {f"f{n}": rng.gauss(20 * speed, 2) for n in range(25)}
        return summary(costs | {"f7": costs["f7"] + extra})

    return Difference([[run(extra) for _ in range(12)] for extra in (0, planted)]).functions()


def test_like_builds_are_seldom_blamed_and_a_planted_function_comes_first():
    rng = random.Random(1)
    alarms = sum(any(f["significant"] for f in noisy_functions(rng, 0)) for _ in range(100))
    firsts = [noisy_functions(rng, 25)[0] for _ in range(20)]
    assert alarms <= 7
    assert all(f["name"] == "f7" and f["significant"] for f in firsts)
    assert sum(f["low"] < 25 < f["high"] for f in firsts) >= 19


def blamed_by_four_sampled_pairs(rng, planted=0, erratic=0):
    def run(extra):
        expected = np.r_[20 + extra, np.linspace(8, 32, 23)] * rng.lognormal(0, 0.05)
        expected[24 - erratic :] *= rng.lognormal(0, 0.7, erratic)
        return summary({f"f{n}": int(c) for n, c in enumerate(rng.poisson(expected))}, resolution=1)

    functions = Difference([[run(extra) for _ in range(4)] for extra in (0, planted)]).functions()
    return [each["name"] for each in functions if each["significant"]]


def test_a_few_pairs_are_enough_because_functions_share_their_noise():
    rng = np.random.default_rng(1)
    assert sum(blamed_by_four_sampled_pairs(rng, 30) == ["f0"] for _ in range(40)) >= 36


@pytest.mark.parametrize("erratic", [0, 1, 6])
def test_a_function_that_is_noisier_than_the_rest_is_not_blamed_for_it(erratic):
    rng = np.random.default_rng(1)
    assert sum(bool(blamed_by_four_sampled_pairs(rng, 0, erratic)) for _ in range(100)) <= 5


def compared(base, head):
    return CompareStrategy(points=[{}], base=base, head=head, goal=Goal(), seed=1, max_pairs=30)


def played(work, waiting=None, *, bisects=False, profiled=(), read=None, max_time=30):
    """`work` and `waiting` are seconds by build. `profiled` is what a profiled item gives."""
    builds = list(work)

    def measure(item):
        if item.role in PROFILED:
            return profiled(item) if callable(profiled) else profiled or []
        wall = 1 + work[item.build] + (waiting or {}).get(item.build, 0)
        return [seconds(wall), seconds(1 + work[item.build], "cpu_time")]

    def strategy():
        first = compared(builds[0], builds[-1])
        return ProfileStrategy(
            first=BisectStrategy(ends=first, commits=builds, max_runs=99) if bisects else first,
            subjects_of=lambda found: (
                worse_commit(found, builds) if bisects else changed_points(found, 1)
            ),
            profiling=Profiling(
                profiler="perf",
                unit="seconds",
                read=read or (lambda s: summary({"main": 1, "main;<b>|@x\n": work[s.build]})),
                seed=1,
                max_time=max_time,
                point_count=1,
            ),
            is_the_answer=False,
        )

    return play(strategy, measure)


def test_a_worse_head_is_profiled_and_the_rest_of_the_answer_is_as_without():
    work = {"a": 1, "b": 2}
    conclusion, samples = played(work)
    profile = conclusion.answer.pop("profile")
    plain, _ = play(
        lambda: compared("a", "b"),
        lambda item: [seconds(1 + work[item.build]), seconds(1 + work[item.build], "cpu_time")],
    )
    assert conclusion.answer == plain.answer
    assert (profile["pairs"], profile["explained"]) == (3, pytest.approx(1))
    assert conclusion.uncounted == samples[-6:]
    assert profile_lines(profile) == [
        "<b>|@x\\n in a.c: +1.00 s (+1.00 s to +1.00 s)",
        "The function that changed explains about all of the measured +1.00 s of wall_time.",
    ]
    assert "| \\<b\\>\\|@&zwj;x\\\\n | a.c | main |" in format_profile(profile, "markdown")


def test_each_benchmark_that_changed_gets_a_profile_of_its_own():
    slowdowns = {"steady": 1, "faster": 0.5, "slower": 2, "slowest": 3}

    def cost(item):
        return slowdowns[item.params["benchmark"]] if item.build == "b" else 1

    def strategy():
        points = [{"benchmark": name} for name in slowdowns]
        return ProfileStrategy(
            first=dataclasses.replace(compared("a", "b"), points=points),
            subjects_of=lambda answer: changed_points(answer, 5),
            profiling=Profiling(
                profiler="perf",
                unit="seconds",
                read=lambda sample: summary({sample.params["benchmark"]: cost(sample)}),
                seed=1,
                max_time=30,
                point_count=4,
            ),
            is_the_answer=False,
        )

    answer = play(strategy, lambda item: [seconds(cost(item))])[0].answer
    changes = [
        [(function["name"], function["change"]) for function in each["functions"]]
        for each in (answer["profile"], *answer["other_profiles"])
    ]
    assert changes == [[("slowest", 2)], [("slower", 1)], [("faster", -0.5)]]


@pytest.mark.parametrize("head", [1, 0.5])
def test_nothing_is_profiled_unless_it_is_worse(head):
    conclusion, samples = played({"a": 1, "b": head})
    assert "profile" not in conclusion.answer
    assert not [sample for sample in samples if sample.role in PROFILED]


def test_time_that_goes_on_waiting_is_not_explained():
    profile = played({"a": 1, "b": 1}, {"b": 1})[0].answer["profile"]
    [line] = profile_lines(profile)
    assert profile["explained"] == 0
    assert line.startswith("No function was shown to explain the measured +1.00 s")
    assert "waiting" in line


def test_a_bisect_profiles_the_culprit_against_its_parent():
    answer = played({"a": 1, "b": 1, "c": 2, "d": 2}, bisects=True)[0].answer
    assert (answer["culprit"], answer["profile"]["builds"]) == ("c", ["b", "c"])
    assert answer["profile"]["explained"] == pytest.approx(1)


def test_noisy_profiles_go_on_until_the_time_is_spent():
    def read(sample):
        return summary({"f": 1 + random.Random(sample.index).random()})

    assert played({"a": 1, "b": 2}, read=read, max_time=41)[0].answer["profile"]["pairs"] == 20


def test_a_profile_that_noise_leaves_open_says_so_and_what_to_do():
    def read(sample):
        return summary({"f": 1 + random.Random(sample.index).random()})

    profile = played({"a": 1, "b": 2}, read=read, max_time=9)[0].answer["profile"]
    _, note = profile_lines(profile)
    assert note.startswith("The profile could not tell which function changed, if any: 4 pairs")
    assert "compare.profile_time" in note


def test_one_execution_that_the_profiler_missed_is_made_up_for():
    outcomes = iter(["it saw none"])
    conclusion, _ = played({"a": 1, "b": 2}, profiled=lambda item: next(outcomes, []))
    profile = conclusion.answer["profile"]
    assert (profile["error"], profile["pairs"]) == (None, 3)
    assert profile["notes"] == ["Profiled items that failed are left out (1): it saw none"]


def lost(sample):
    raise NotFound("it is damaged in storage")


@pytest.mark.parametrize("fault", [{"profiled": "it is damaged"}, {"read": lost}])
def test_a_profile_that_fails_leaves_the_verdict(fault):
    conclusion, _ = played({"a": 1, "b": 2}, **fault)
    assert (conclusion.answer["verdict"], conclusion.failure) == ("worse", "")
    [line] = profile_lines(conclusion.answer["profile"])
    assert line.startswith("No profile: ") and "it is damaged" in line
