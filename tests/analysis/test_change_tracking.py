import dataclasses
import random

from sweepd.analysis.change_tracking import WINDOW, revise_changes
from sweepd.model.history.series import Point


class Tracker:
    """Takes results one at a time, and remembers which changes were ever new."""

    def __init__(self, reference=None):
        self.points, self.changes, self.news = [], {}, []
        self.reference, self.rng = reference, random.Random(0)

    def add(self, levels, noise=0.004):
        for level in levels:
            self.points.append(Point(str(len(self.points)), [level * self.rng.gauss(1, noise)], []))
            known = list(self.changes.values())
            for change in revise_changes(self.points[-WINDOW:], known, 0.02, self.reference):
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
