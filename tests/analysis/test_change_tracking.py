import dataclasses
import random

import pytest

from sweepd.analysis.history.hardware import Suite
from sweepd.analysis.history.tracking import WINDOW, revise
from sweepd.model.base.values import Machine
from sweepd.model.history.series import Change, Point

OLD, NEW = Machine("Xeon", 4, "6.1"), Machine("EPYC", 4, "6.1")


class Tracker:
    """Takes results one at a time, and remembers which changes were ever new."""

    def __init__(self, reference=None):
        self.points, self.changes, self.news, self.dismissed = [], {}, [], []
        self.reference, self.rng = reference, random.Random(0)

    def add(self, levels, noise=0.004, samples=1, machine=None):
        for level in levels:
            values = [level * self.rng.gauss(1, noise) for _ in range(samples)]
            self.points.append(Point(str(len(self.points)), values, [], machine))
            known = list(self.changes.values())
            revised, self.suspect = revise(
                self.points[-WINDOW:],
                known,
                0.02,
                reference=self.reference,
                dismissed=self.dismissed,
            )
            for change in revised:
                if change.id is None:
                    change = dataclasses.replace(change, id=len(self.changes))
                    self.news.append(change)
                self.changes[change.id] = change
        return self

    def accept(self, number):
        self.changes[number] = dataclasses.replace(self.changes[number], accepted=True)

    def standing(self):
        return [(c.build, c.accepted) for c in self.changes.values() if not c.withdrawn]


def test_a_step_is_new_once_however_many_results_follow():
    tracker = Tracker().add([1] * 30).add([1.1] * 60, noise=0.02)
    assert (len(tracker.news), tracker.standing()) == (1, [("30", False)])


def test_an_accepted_doubling_does_not_hide_a_later_tenth():
    tracker = Tracker().add([1] * 10 + [2] * 5)
    tracker.accept(0)
    tracker.add([2] * 5 + [2.2] * 5)
    assert tracker.standing() == [("10", True), ("20", False)]
    assert round(tracker.changes[1].after / tracker.changes[1].before, 1) == 1.1


def test_fifteen_builds_each_one_percent_slower_are_reported_once():
    (change,) = Tracker().add([1.01**n for n in range(15)], noise=0.002).news
    assert (change.kind, change.rises) == ("creep", True)


def test_accepting_creep_makes_its_level_the_reference():
    tracker = Tracker().add([1.01**n for n in range(12)], noise=0.001)
    tracker.accept(0)
    assert len(tracker.add([1.01**11] * 20, noise=0.001).news) == 1


def test_creep_before_a_pinned_reference_is_not_reported():
    assert Tracker(reference="7").add([1.01**n for n in range(8)] + [1.07] * 4).news == []


def test_a_regression_its_fix_and_its_return_are_three_changes():
    tracker = Tracker().add([1] * 20 + [1.3] * 15 + [1] * 15 + [1.3] * 15)
    assert [(c.build, c.rises) for c in tracker.news] == [("20", True), ("35", False), ("50", True)]


def test_a_change_that_proves_a_blip_is_withdrawn():
    tracker = Tracker().add([1] * 40 + [1.5] * 3)
    assert tracker.standing() == [("40", False)]
    assert tracker.add([1] * 30).standing() == []
    assert len(tracker.news) == 1


def test_a_change_stays_when_the_window_has_moved_past_it():
    tracker = Tracker().add([1] * 10 + [2] * (WINDOW + 20), noise=0)
    assert (len(tracker.news), tracker.standing()) == (1, [("10", False)])


@pytest.mark.parametrize(("factor", "samples", "builds"), [(10, 5, 1), (10, 1, 2), (1.3, 1, 3)])
def test_the_larger_and_surer_a_step_the_sooner_it_is_reported(factor, samples, builds):
    tracker = Tracker().add([1] * 8 + [factor] * (builds - 1), samples=samples)
    assert tracker.news == []
    assert tracker.add([factor], samples=samples).standing() == [("8", False)]
    assert (tracker.add([factor] * 10, samples=samples).suspect, len(tracker.news)) == (None, 1)


def test_a_small_step_is_held_as_a_suspect():
    tracker = Tracker().add([1] * 40 + [1.05] * 8, noise=0.01)
    assert (tracker.news, tracker.suspect.build) == ([], "40")
    assert tracker.add([1.05] * 8, noise=0.01).standing() == [("40", False)]


def test_a_drift_is_new_once_and_its_total_grows():
    tracker = Tracker().add([1] * 30 + [1.002**n for n in range(150)], noise=0.01)
    (creep,) = (change for change in tracker.changes.values() if not change.withdrawn)
    assert (len(tracker.news), creep.kind) == (1, "creep")
    assert creep.after / creep.before == pytest.approx(1.35, abs=0.03)
    tracker.add([2] * 4)
    assert [change.build for change in tracker.news[1:]] == ["180"]


def test_the_third_build_can_be_a_suspect_until_the_series_comes_back():
    tracker = Tracker().add([1, 1, 1.2], noise=0.01)
    assert (tracker.suspect.build, tracker.suspect.good) == ("2", "1")
    assert tracker.add([1.2]).suspect.build == "2"
    assert tracker.add([1]).suspect is None


@pytest.mark.parametrize("steps", [[2, 1, 2], [1] * 16 + [2, 4], [1.2, 1.2, 1.44, 1.44, 1.73]])
def test_steps_in_close_succession_are_each_suspected_at_once_and_keep_their_sizes(steps):
    levels = [1] * 4 + steps + steps[-1:] * 15
    tracker = Tracker()
    for level in levels:
        if suspect := tracker.add([level], noise=0).suspect:
            number, seen = len(tracker.changes), {"before": suspect.before, "after": suspect.after}
            tracker.changes[number] = Change(id=number, build=suspect.build, confirmed=True, **seen)
    moves = [(str(at), *levels[at - 1 : at + 1]) for at in range(1, len(levels))]
    found = [(each.build, each.before, each.after) for each in tracker.changes.values()]
    assert found == [move for move in moves if move[1] != move[2]]


def test_a_dismissed_suspicion_silences_its_like_but_no_larger_one():
    tracker = Tracker().add([1] * 20 + [1.15])
    tracker.dismissed.append(tracker.suspect)
    assert tracker.add([1] * 5 + [1.15]).suspect is None
    assert tracker.add([1] * 5 + [1.25]).suspect.build == "32"
    assert Tracker().add([1] * 20 + [1.15] + [1] * 5 + [1.15]).suspect.build == "26"


def test_a_dismissed_suspicion_does_not_silence_a_level_that_noise_never_reached():
    tracker = Tracker().add([1, 1])
    for levels in [1.6], [1.25, 1.25]:
        tracker.dismissed.append(tracker.add(levels).suspect)
    assert tracker.add([2]).suspect.build == "5"


def test_noisy_samples_keep_a_lucky_start_from_raising_suspicion():
    def suspect(spread):
        points = [
            Point(str(n), [v - spread, v, v + spread], []) for n, v in enumerate([10, 10, 12])
        ]
        return revise(points, [], 0.02).suspect

    assert (suspect(0.1).build, suspect(3)) == ("2", None)


def test_a_step_on_a_new_machine_says_so():
    (change,) = Tracker().add([1] * 20, machine=OLD).add([1.3] * 20, machine=NEW).news
    assert (change.build, change.machine_change) == ("20", (OLD, NEW))


def test_mixed_hardware_raises_no_more_alarms_and_hides_no_step():
    tracker = Tracker()
    for code in [1, 1, 1, 1.06, 1.06]:
        tracker.add([code] * 12, machine=OLD).add([code * 1.4] * 9, machine=NEW)
    assert [(c.build, bool(c.machine_change)) for c in tracker.news] == [
        ("12", True),
        ("63", False),
    ]
    assert tracker.standing() == [("63", False)]


def suite_changes(level_of, wobble):
    """By series, for ten that share a machine which wobbles from build to build."""
    rng, builds = random.Random(0), [str(at) for at in range(80)]
    host = [rng.lognormvariate(0, wobble) for _ in builds]
    every = [
        [Point(b, [level_of(n, int(b)) * host[int(b)] * rng.gauss(1, 0.005)], []) for b in builds]
        for n in range(10)
    ]
    suite = Suite.of([(points, False) for points in every], builds)
    found = (revise(points, [], 0.02, suite=suite).changes for points in every)
    return [[(change.build, change.suite) for change in each] for each in found]


def test_the_suite_shows_one_series_step_through_the_machines_noise():
    found = suite_changes(lambda n, at: 1.08 if n == 0 and at >= 40 else 1, wobble=0.08)
    assert found == [[("40", False)]] + [[]] * 9


@pytest.mark.parametrize("hit", [7, 10])
def test_a_step_in_most_of_the_suite_is_marked_and_spares_the_rest(hit):
    found = suite_changes(lambda n, at: 1.3 if n < hit and at >= 40 else 1, wobble=0.02)
    assert found == [[("40", True)]] * hit + [[]] * (10 - hit)


def test_a_drift_that_was_accepted_as_steps_is_not_found_again():
    points = Tracker().add([1.004**n for n in range(90)] + [1.43] * 20).points
    accepted = [
        Change(id=at, build=str(at), before=1.004 ** (at - 10), after=1.004**at, accepted=True)
        for at in (30, 60, 88)
    ]
    assert revise(points, accepted, 0.02).changes == []


def test_what_an_earlier_release_passed_over_is_listed_but_no_news():
    points = Tracker().add([1] * 10 + [2] * 20 + [3] * 5).points
    found = revise(points, [], 0.02, inherited="31").changes
    assert [(change.build, change.announced) for change in found] == [("10", True), ("30", False)]


def dismiss_spike(tracker, level):
    tracker.add([level], noise=0)
    tracker.dismissed.append(tracker.suspect)


@pytest.mark.parametrize("spikes", [1, 2])
@pytest.mark.parametrize("gap", [1, 5, 20])
def test_a_real_step_as_high_as_a_dismissed_spike_is_in_doubt_by_its_third_build(spikes, gap):
    tracker = Tracker().add([1] * 20)
    for _ in range(spikes):
        tracker.add([1] * 31)
        dismiss_spike(tracker, 1.3)
    first = len(tracker.add([1] * gap).points)
    tracker.add([1.3] * 3)
    doubted = [each.build for each in (tracker.suspect, *tracker.news) if each]
    assert any(first - 2 <= int(build) <= first for build in doubted)


def test_a_dismissed_spell_is_not_suspected_again_at_each_of_its_builds():
    tracker = Tracker().add([1] * 20)
    dismiss_spike(tracker, 1.3)
    for level in [1.26, 1.33, 1.28, 1.34, 1.3]:
        assert tracker.add([level]).suspect is None


def test_a_refuted_step_does_not_swallow_a_real_one_a_few_builds_later():
    tracker = Tracker().add([1] * 30 + [1.3] * 3)
    tracker.changes[0] = dataclasses.replace(tracker.changes[0], confirmed=False, run=1)
    tracker.add([1] * 5 + [1.3] * 40)
    standing = [each for each in tracker.changes.values() if not each.withdrawn and each.rises]
    assert [each.build for each in standing if each.confirmed is None] == ["38"]


def test_a_step_that_still_shows_is_not_withdrawn_because_the_search_misses_it():
    rng = random.Random(1)
    points = [Point(str(at), [rng.gauss(1 + 0.05 * (at >= 30), 0.1)], []) for at in range(60)]
    assert not revise(points, [], 0.02).changes
    rise, fall = (Change(id=1, build="30", before=1, after=after) for after in (1.05, 0.95))
    assert not revise(points, [rise], 0.02).changes
    assert revise(points, [fall], 0.02).changes == [dataclasses.replace(fall, withdrawn=True)]
