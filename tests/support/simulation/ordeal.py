"""Random runs under random faults, and what must be true afterwards. A seed repeats it all."""

import random
import sqlite3
from collections import Counter

from sweepd.model.run.kinds import TRAITS
from sweepd.plugin import TryLater
from sweepd.store import files
from tests.support.simulation.world import Crash, World, most_at_once, what

SLOTS = 3
STEPS = "steps.setup = 'setup'\nsteps.teardown = 'teardown'"
SWEEPS = [
    ("matrix.n = [1, 2, 3, 4, 5]", {}),
    (f"matrix.n = [1, 2, 3]\nretry.failed = 1\n{STEPS}", {}),
    ("name = 'cached'\nmatrix.n = [1, 2, 3, 4]\ncache = true", {}),
    ("name = 'cached'\nmatrix.n = [3, 4, 5]\ncache = true", {}),
    ("matrix.host = ['a', 'b']\nmatrix.n = [1, 2]\nlocks = ['${{ host }}']", {}),
    ("executor = 'remote'\nmatrix.host = ['a']\nmatrix.n = [1, 2]\nlocks = ['${{ host }}']", {}),
    ("executor = 'remote'\nmatrix.n = [1, 2, 3, 4, 5]\nitems_per_job = 2", {}),
    (f"matrix.n = [1, 2]\nmatrix.size = [1, 2]\nsteps.setup_for = ['size']\n{STEPS}", {}),
    ("name = 'built'\nmatrix.n = [1, 2]\nsteps.build = 'build'", {}),
    ("name = 'built'\nmatrix.n = [3]\nsteps.build = 'build'", {}),
    ("matrix.n = [1, 2]\nexclusive = true", {}),
    ("matrix.n = [1, 2, 3, 4]\nfail_fast = true", {}),
    ("candidates.n = [1, 2]\nrace.max_runs = 6", {}),
    (f"compare.max_pairs = 2\n{STEPS}", {"mode": "compare", "base": "x", "build": "y"}),
]


class Faults:
    """Decides what happens at each commit and each backend call."""

    def __init__(self, chance, rate, crash_at=None):
        """`crash_at` numbers the moments just before and just after each of them."""
        self.chance, self.rate, self.crash_at = chance, rate, crash_at
        self.moments, self._has_ended = 0, False
        self.counts = Counter()

    def afflict(self, world, *services):
        """Stand between the engine and its database, its workers, its backend and `services`."""
        world.commit, world.choose_jobs = self.commit, self.jobs
        for service in (world.backend, *services):
            service.intercept = self.call

    def end(self, world):
        """Leave the engine in peace for longer than any pause between its retries."""
        self.rate, self._has_ended = 0, True
        for _ in range(2):
            world.skip(400)
            world.settle()
        world.catch_up()

    def _happens(self, kind):
        happens = self.chance.random() < self.rate
        if happens:
            self.counts[kind] += 1
        return happens

    def _maybe_crash(self):
        if self._has_ended:
            return
        self.moments += 1
        if self.moments == self.crash_at or self._happens("crashes"):
            raise Crash

    def commit(self, commit):
        self._maybe_crash()
        if self._happens("failed commits"):
            raise sqlite3.OperationalError("database or disk is full")
        commit()
        self._maybe_crash()

    def call(self, name, call):
        self._maybe_crash()
        if self._happens("lost requests"):
            raise TryLater("the request was lost")
        reply = call()
        # A forge's plugin promises never to repeat a comment.
        if name != "post_comment" and self._happens("doubled calls"):
            again = call()
            reply = reply + again if name == "poll" else again
        self._maybe_crash()
        if self._happens("lost replies"):
            raise TryLater("the reply was lost")
        return reply

    def jobs(self, waiting):
        due = [job for job in waiting if not self._happens("late replies")]
        self.chance.shuffle(due)
        return due


def ordeal(folder, seed, *, rate=0.08, crash_at=None, sweeps=None):
    """Raises `AssertionError` if the engine broke a promise. Returns the faults."""
    chance = random.Random(seed)
    random.seed(seed)  # for the engine's jitter
    faults = Faults(chance, rate, crash_at)

    def script(run, task):
        own = random.Random(f"{seed}/{run}/{task.index}/{task.attempt}")
        outcome = own.choices(["succeeded", "failed", "infra_failed"], [20, 1, 2])[0]
        return {"outcome": outcome, "seconds": own.choice([0.1, 0.4, 1.5])}

    with World(folder, script, SLOTS) as world:
        inbox = world.add_reporter()
        faults.afflict(world, inbox)
        chosen = sweeps or chance.sample(SWEEPS, 3)
        runs = [world.submit(text, **options) for text, options in chosen]
        cancelled = chance.choice([None, None, *runs])
        if cancelled:
            world.run_for(chance.uniform(0, 4))
            world.cancel(cancelled)
        world.settle()
        faults.end(world)
        assert [run["id"] for run in world.runs()] == runs
        check_reports(world, inbox)
        for run, (text, _) in zip(runs, chosen, strict=True):
            check_run(world, run, text, may_be_cancelled=run == cancelled)
        _check_backend(world, dict(zip(runs, chosen, strict=True)))
    return faults


def check_reports(world, inbox):
    """Each run's end is told in one report, which is the same whenever it is sent again."""
    first = {}
    assert all(first.setdefault(report.id, report) == report for report in inbox.reports)
    told = [
        (each.details["run"]["id"], each.event) for each in first.values() if "run" in each.details
    ]
    ended = [(run["id"], run["phase"]) for run in world.runs() if TRAITS[run["kind"]].is_reported]
    assert sorted(told) == ended


def check_run(world, run, text="", *, may_be_cancelled=False):
    record, items = world.run(run), world.items(run)
    assert record["phase"] in ("succeeded", "failed", "cancelled" if may_be_cancelled else "")
    assert "cannot carry on" not in record["reason"]
    phases = Counter(item["phase"] for item in items)
    expected = {name: phases[name] for name in ("succeeded", "failed", "cancelled")}
    expected |= {"total": len(items), "queued": 0, "running": 0}
    assert record["counts"] == expected | {"cached": sum(item["cached"] for item in items)}
    assert record["phase"] != "succeeded" or phases["succeeded"] == len(items) > 0
    ran = world.executions(run, steps=True)
    rows = world.db.all("SELECT idx, number, outcome FROM attempts WHERE run = ?", (run,))
    recorded = sorted(map(tuple, rows))
    assert recorded == sorted((*e.name[1:], e.fields["outcome"]) for e in ran)
    for item in items:
        outcomes = [attempt["outcome"] for attempt in item["attempts"]]
        is_fresh_success = item["phase"] == "succeeded" and not item["cached"]
        assert outcomes.count("succeeded") == is_fresh_success
        if is_fresh_success:
            name = (run, item["index"], item["attempts"][-1]["number"])
            assert files.named(world.db, *name, files.LOG).data == repr(name).encode()
    if STEPS in text:
        _check_steps(ran)


def _check_steps(ran):
    """For each build: every item runs between the setup and the teardown of its own size."""
    for build in {execution.task.env["SWEEPD_BUILD"] for execution in ran}:
        own = [each for each in ran if each.task.env["SWEEPD_BUILD"] == build]
        assert what(own[-1]) == "teardown"
        in_place = None
        for at, each in enumerate(own):
            if what(each) == "item":
                assert what(in_place) == "setup" and in_place.end <= each.start
                assert in_place.task.env.get("size") == each.task.env.get("size")
            else:
                assert all(earlier.end <= each.start for earlier in own[:at])
                in_place = each


def _check_backend(world, sweeps):
    assert set(world.backend.starts().values()) <= {1}
    assert not world.backend.batches
    assert not world.db.all("SELECT name FROM batches")
    every = world.executions()
    local = [each for each in every if "remote" not in sweeps[each.run][0]]
    assert most_at_once(local) <= SLOTS
    for host in "ab":
        assert most_at_once([each for each in every if each.task.env.get("host") == host]) <= 1
    for alone in (each for each in local if "exclusive" in sweeps[each.run][0]):
        assert all(e is alone or e.end <= alone.start or alone.end <= e.start for e in local)
    builds = [each for each in world.executions(steps=True) if what(each) == "build"]
    is_whole = [each.fields["outcome"] == "succeeded" for each in builds]
    assert sum(is_whole) <= 1
    for item in (each for each in every if "steps.build" in sweeps[each.run][0]):
        assert builds[is_whole.index(True)].end <= item.start
    cached = [
        e for e in every if "cache" in sweeps[e.run][0] and e.fields["outcome"] == "succeeded"
    ]
    assert len({each.task.env["n"] for each in cached}) == len(cached)
