"""Change detection on real histories, online and in their real order, beside ruptures and Otava.

DATA has the folders `suites` and `series`. A suite's file holds `series`, a list of values by
name; a series' file holds `kind` ("history") and `values`. Histories are cut into windows of 100
builds. The even windows are for choosing constants, and the odd ones for reporting.
"""

import argparse
import dataclasses
import itertools
import json
import math
import os
import random
import statistics
from collections import Counter, defaultdict
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from contrib.benchmarks.simulated import play
from sweepd.analysis.history.hardware import Suite
from sweepd.analysis.history.tracking import WINDOW, judge, revise
from sweepd.analysis.kinds.compare import CompareStrategy
from sweepd.analysis.objective import Goal
from sweepd.model.history.series import MIN_IN_SUITE, Point

LENGTH, FIRST_SEARCH, MARGIN, AROUND, MIN_EFFECT = 100, 10, 5, 30, 0.02
MAX_IMPORT = 1000
BUILDS = [str(at) for at in range(LENGTH)]


def load(folder):
    """By group, the sets of series that were measured together.

    The files name no builds, so only Django's series of equal length are taken to share them.
    """
    groups = defaultdict(list)
    for path in sorted(folder.glob("suites/*.json")):
        by_length = defaultdict(list)
        for values in json.loads(path.read_text())["series"].values():
            by_length[len(values)].append(values)
        groups[path.stem] += by_length.values()
    django = []
    for path in sorted(folder.glob("series/*.json")):
        series = json.loads(path.read_text())
        if path.stem.startswith("django"):
            django.append(series["values"])
        elif series["kind"] == "history":
            groups["other series"].append([series["values"]])
    groups["django series"] = [django] if django else []
    return groups


def windows(sets, half):
    for number, members in enumerate(sets):
        table = np.array(members)
        for block in range(table.shape[1] // LENGTH):
            if (number + block) % 2 == half:
                yield table, block * LENGTH


def as_points(values):
    return [Point(build, [value], []) for build, value in zip(BUILDS, values.tolist(), strict=True)]


class Window:
    """The series of one window, and their suite as it stood after each build."""

    def __init__(self, table):
        self.table, self.points, self.suites = table, [as_points(row) for row in table], {}

    def suite(self, end, row=None, points=None):
        """`points` stand in for those of `row`, so that a step reaches the suite's median too."""
        if len(self.points) < MIN_IN_SUITE:
            return None
        if points or end not in self.suites:
            every = [points if points and at == row else p for at, p in enumerate(self.points)]
            suite = Suite.of([(each[:end], False) for each in every], BUILDS[:end])
            if points:
                return suite
            self.suites[end] = suite
        return self.suites[end]


def sweepd(window, row, values, with_suite=True):
    """Each detector yields its alerts: how many builds it had seen, the step's, and its way."""
    points, known = as_points(values), {}
    altered = np.flatnonzero(values != window.table[row])
    for end in range(FIRST_SEARCH, LENGTH + 1):
        own = points if len(altered) and end > altered[0] else None
        suite = window.suite(end, row, own) if with_suite else None
        for change in revise(points[:end], list(known.values()), MIN_EFFECT, suite=suite).changes:
            if change.id is None:
                change = dataclasses.replace(change, id=len(known))
                yield end, int(change.build), change.rises
            known[change.id] = change


def sweepd_alone(window, row, values):
    return sweepd(window, row, values, with_suite=False)


def online(find):
    def detector(window, row, values):
        seen = []
        for end in range(FIRST_SEARCH, LENGTH + 1):
            for at in find(values[:end]):
                if all(abs(at - other) > MARGIN for other in seen):
                    seen.append(at)
                    before, after = values[max(0, at - AROUND) : at], values[at:end][:AROUND]
                    yield end, at, np.median(after) > np.median(before)

    return detector


@online
def ruptures(values):
    from ruptures import KernelCPD

    spread = 1.048 * np.median(np.abs(np.diff(values))) or np.std(values) or 1.0
    search = KernelCPD("rbf", min_size=3).fit((values - np.median(values)) / spread)
    return search.predict(pen=np.log(len(values)))[:-1]


@online
def otava(values):
    from otava.analysis import compute_change_points

    return [change.index for change in compute_change_points(values.tolist())[0]]


def is_false(history, at, rises):
    change = np.median(history[at : at + AROUND]) / np.median(history[max(0, at - AROUND) : at]) - 1
    return (change if rises else -change) < MIN_EFFECT


def score(detector, sets, half, share):
    counts, delays, rng = Counter(), [], random.Random(0)
    for table, start in windows(sets, half):
        window = Window(table[:, start : start + LENGTH])
        for row, values in enumerate(window.table):
            step, chance = rng.randint(30, 70), rng.random()
            if chance >= share:
                continue
            counts["windows"] += 1
            for _, at, rises in detector(window, row, values):
                counts["alerts"] += 1
                counts["false"] += is_false(table[row], start + at, rises)
            stepped = values * np.where(np.arange(LENGTH) >= step, 1.05, 1)
            for end, at, rises in detector(window, row, stepped):
                if rises and end > step and abs(at - step) <= MARGIN:
                    delays.append(end - step)
                    break
    total = max(1, counts["windows"])
    return (
        f"{counts['windows']} windows, {counts['alerts']} alerts, "
        f"{1000 * counts['false'] / total / LENGTH:.2f} false per 1,000 points, "
        f"recall of 5% {len(delays) / total:.2f} after {statistics.median(delays or [0]):g} builds"
    )


def is_confirmed(doubt, history, factor, rng):
    """A check of two builds, the later `factor` times as slow.

    Its runs take the series' own values in their real order, from a random place. That is harsh,
    since those were measured days apart and often on different machines.
    """
    values = itertools.islice(itertools.cycle(history), rng.randrange(len(history)), None)
    strategy = CompareStrategy(
        points=[{}], base="a", head="b", goal=Goal(), seed=rng.randrange(2**31), max_pairs=100
    )
    answer, _ = play(strategy, lambda item: next(values) * (factor if item.build == "b" else 1))
    return judge(doubt.before, doubt.after, answer["comparisons"][0], MIN_EFFECT) == "confirmed"


def builds_until_reported(window, row, step, dismissed, history, rng):
    """Of a 20% step. One that its check leaves open is reported once the search finds it."""
    stepped = as_points(window.table[row] * np.where(np.arange(LENGTH) >= step, 1.2, 1))
    is_checked = False
    for end in range(step + 1, LENGTH + 1):
        suite = window.suite(end, row, stepped)
        changes, suspect = revise(stepped[:end], [], MIN_EFFECT, suite=suite, dismissed=dismissed)
        if any(each.rises and abs(int(each.build) - step) <= MARGIN for each in changes):
            return end - step
        if suspect and suspect.build == BUILDS[step] and not is_checked:
            is_checked = True
            if is_confirmed(suspect, history, 1.2, rng):
                return end - step
    return math.inf


def score_confirm(sets, half):
    """A build is quiet unless a level changes there for good. One check serves all its series."""
    counts, delays, rng = Counter(), [], random.Random(0)
    for table, start in windows(sets, half):
        window, checked, changed = Window(table[:, start : start + LENGTH]), set(), set()
        for row, points in enumerate(window.points):
            dismissed, steps, step = [], [], rng.randint(30, 70)
            for end in range(3, LENGTH + 1):
                if end == step + 1:
                    about = (window, row, step, dismissed, table[row], rng)
                    delays.append(builds_until_reported(*about))
                suite = window.suite(end)
                found = revise(points[:end], [], MIN_EFFECT, suite=suite, dismissed=dismissed)
                known = [int(each.build) for each in (*dismissed, *steps)]
                new = [
                    change
                    for change in found.changes
                    if change.kind == "step"
                    and all(abs(int(change.build) - at) > MARGIN for at in known)
                ]
                suspects = [found.suspect] if found.suspect else []
                steps += new
                dismissed += suspects
                for doubt in (*new, *suspects):
                    if is_false(table[row], start + int(doubt.build), doubt.after > doubt.before):
                        checked.add(doubt.build)
                        counts["false"] += is_confirmed(doubt, table[row], 1, rng)
                    else:
                        changed.add(doubt.build)
        counts["checks"] += len(checked - changed)
        counts["builds"] += LENGTH - len(changed)
    return (
        f"a 20% step is reported after {statistics.median(delays):g} builds, at the first "
        f"{delays.count(1) / len(delays):.2f}, never {delays.count(math.inf) / len(delays):.2f}; "
        f"{1000 * counts['false'] / len(delays) / LENGTH:.2f} false reports per 1,000 points; "
        f"{100 * counts['checks'] / counts['builds']:.1f} checks per 100 quiet builds"
    )


def score_import(sets, every, share):
    """Whole histories, imported `every` builds at a time, with the daemon's window.

    An alarm counts against it if it is false, and also if it is later withdrawn.
    """
    counts, rng = Counter(), random.Random(0)
    for members in sets:
        table = np.array(members)[:, :MAX_IMPORT]
        builds = [str(at) for at in range(table.shape[1])]
        points = [
            [Point(build, [value], []) for build, value in zip(builds, row, strict=True)]
            for row in table.tolist()
        ]
        known = {row: {} for row in range(len(table)) if rng.random() < share}
        false = set()
        for end in range(every, len(builds) + 1, every) if known else ():
            seen, suite = slice(max(0, end - WINDOW), end), None
            if len(points) >= MIN_IN_SUITE:
                suite = Suite.of([(each[seen], False) for each in points], builds[seen])
            for row, own in known.items():
                found = revise(points[row][seen], list(own.values()), MIN_EFFECT, suite=suite)
                for change in found.changes:
                    if change.id is None:
                        change = dataclasses.replace(change, id=len(own))
                        if is_false(table[row], int(change.build), change.rises):
                            false.add((row, change.id))
                    own[change.id] = change
        alarms = {(row, key): each for row, own in known.items() for key, each in own.items()}
        withdrawn = {key for key, each in alarms.items() if each.withdrawn}
        counts.update(points=len(known) * len(builds), alarms=len(alarms), false=len(false))
        counts.update(wrong=len(false | withdrawn))
    thousands = max(1, counts["points"]) / 1000
    return (
        f"{counts['points']} points, {counts['alarms']} alerts, {counts['false'] / thousands:.2f} "
        f"false per 1,000 points, or {counts['wrong'] / thousands:.2f} with those later withdrawn"
    )


DETECTORS = {"sweepd": sweepd, "alone": sweepd_alone, "ruptures": ruptures, "otava": otava}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--half", choices=["tune", "report"], default="report")
    parser.add_argument("--share", type=float, default=1, help="score only this share of windows")
    parser.add_argument("--only", nargs="+", choices=[*DETECTORS, "confirm", "import"])
    parser.add_argument("--every", type=int, default=5, help="builds in each import")
    arguments = parser.parse_args()
    half, groups = int(arguments.half == "report"), load(arguments.data)
    for name in arguments.only or ["sweepd", "alone", "confirm"]:
        for group, sets in filter(lambda each: each[1], groups.items()):
            if name == "confirm":
                figures = score_confirm(sets, half)
            elif name == "import":
                figures = score_import(sets, arguments.every, arguments.share)
            else:
                figures = score(DETECTORS[name], sets, half, arguments.share)
            print(f"{name}, {group}: {figures}", flush=True)


if __name__ == "__main__":
    main()
