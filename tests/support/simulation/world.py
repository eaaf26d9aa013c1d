"""The real engine and real SQLite on one thread, with a set clock and a scripted backend."""

import dataclasses
import functools
import itertools
from pathlib import Path
from unittest import mock

from sweepd.engine.loop import Engine
from sweepd.engine.runs.execution.leftovers import Leftovers
from sweepd.engine.runs.lifecycle import Runs
from sweepd.engine.runs.uploads import Uploads
from sweepd.engine.services.clock import Clock
from sweepd.engine.services.settings import Choice, load_settings
from sweepd.engine.submit import admit
from sweepd.engine.upkeep.kept_builds import BuildEviction
from sweepd.model.config.places import ConfigFile
from sweepd.model.run.options import Options
from sweepd.plugin import ExecutorType
from sweepd.store import batches, database, items, runs
from tests.support.empty_state import copy_empty_state
from tests.support.simulation.backend import (
    Backend,
    HostKeys,
    NoKeys,
    ScriptedExecutor,
    ScriptedHosts,
)


class Crash(BaseException):
    """Nothing in the engine catches it, just as nothing catches SIGKILL."""


class SetClock(Clock):
    def __init__(self):
        self.now = 1000.0

    def time(self):
        return 1.8e9 + self.now

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


class InlinePools:
    def __init__(self):
        self.jobs = []

    def put(self, pool, job):
        self.jobs.append(job)

    def relieve(self):
        return False


class World:
    """It has the executors `local`, with `slots`, `remote`, with no limit, and `lab`."""

    def __init__(self, folder, script=lambda run, task: {}, slots=2):
        self.folder, self.clock = Path(folder), SetClock()
        self.backend = Backend(self.clock, script)
        self.commit = lambda commit: commit()
        """Stands between the engine and each commit."""
        self.choose_jobs = lambda jobs: list(jobs)
        """Which of the waiting workers finish before the next pass."""
        state = self.folder / "state"
        copy_empty_state(state)
        self.settings = dataclasses.replace(
            load_settings(ConfigFile(None, "", {})),
            state_dir=state,
            executors={
                "local": self._executor("local", remote=False, slots=slots),
                "remote": self._executor("scripted", remote=True, slots=None),
                "lab": self._lab(),
            },
        )
        self.db = database.Database(state, writable=False)
        self.engine = None
        self._writer = database.open_for_writing(state)
        self._writer.execute("PRAGMA synchronous = OFF")
        self._writer.execute = self._intercepted(self._writer.execute)
        self.restart()

    def _executor(self, name, **traits):
        def create(config, context):
            return ScriptedExecutor(self.backend, **traits)

        kind = ExecutorType(name=name, config=NoKeys, settings=NoKeys, create=create)
        return Choice(kind, NoKeys())

    def _lab(self):
        def create(config, context):
            return ScriptedHosts(self.backend)

        kind = ExecutorType(name="ssh", config=NoKeys, settings=HostKeys, create=create)
        return Choice(kind, NoKeys())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.engine.services.close()
        self.db.close()
        self._writer.connection.close()

    def _intercepted(self, execute):
        def intercepted(sql, arguments=()):
            return self.commit(lambda: execute(sql)) if sql == "COMMIT" else execute(sql, arguments)

        return intercepted

    def restart(self):
        """Workers that have not run by now never do.

        A crash has rolled the connection back, as SQLite's recovery would. Opening another would
        take most of a simulation's time.
        """
        if self.engine:
            self.engine.services.close()
        self._pools = InlinePools()
        with mock.patch.object(database, "open_for_writing", lambda _: self._writer):
            engine = self.engine = Engine(self.settings, clock=self.clock, pools=self._pools)
        engine.services.reader = lambda: self.db
        engine.reconcilers += [
            reconciler(engine) for reconciler in (Runs, Leftovers, Uploads, BuildEviction)
        ]

    def step(self):
        """One pass, then some workers, then the sleep that the engine asked for."""
        try:
            is_good = self.engine.run_pass()
            for job in self.choose_jobs(self._pools.jobs):
                self._pools.jobs.remove(job)
                job()
        except Crash:
            self.restart()
            return
        wait = self.engine.seconds_to_sleep() if is_good else 0.5
        self.clock.sleep(max(min(wait, 0.1) if self._pools.jobs else wait, 0.001))

    def run_until(self, condition, seconds=3600):
        deadline = self.clock.now + seconds
        for _ in range(20_000):
            if value := condition():
                return value
            assert self.clock.now < deadline, self._live()
            self.step()
        raise AssertionError(f"the engine spins: {self._live()}")

    def _live(self):
        return [(run, self.run(run)["reason"]) for run in runs.live_ids(self.db)]

    def run_for(self, seconds):
        end = self.clock.now + seconds
        self.run_until(lambda: self.clock.now >= end, seconds + 60)

    def settle(self):
        self.run_until(lambda: not runs.live_ids(self.db) and not batches.abandoned(self.db))

    def call(self, action):
        """As a client would: again, until it is answered."""
        while True:
            engine = self.engine
            future = engine.call_soon(functools.partial(action, engine))
            self.step()
            if future.done() and not future.exception():
                return future.result()
            assert not future.done() or "nothing can be stored" in str(future.exception())

    def submit(self, text, name="sweep", **options):
        text, path = f"command = ['work']\n{text}", f"{self.folder}/{name}.toml"
        definition = admit.prepare(self.engine.services, text, path, Options(seed=1, **options))
        key = f"key {next(_keys)}"
        return self.call(lambda engine: admit.admit(engine, definition, "test", key))

    def cancel(self, run, **how):
        self.call(lambda engine: engine.reconciler(Runs).cancel(run, **how))

    def write(self, sql, *arguments):
        """Change the database while no engine has it."""
        self.engine.db.execute(sql, arguments)
        self.restart()

    def run(self, run):
        return runs.view(runs.get(self.db, run))

    def wait(self, run, seconds=3600):
        self.run_until(lambda: runs.get(self.db, run)["ended"], seconds)
        return self.run(run)

    def items(self, run):
        return items.views(self.db, run, list(items.each(self.db, run)))

    def executions(self, run=None, *, steps=False):
        every = sorted(self.backend.executions, key=lambda each: each.start)
        return [e for e in every if run in (None, e.run) and (steps or e.task.index >= 0)]


_keys = itertools.count()


def what(execution):
    """A step's script, which tests make its name, or `item`."""
    return execution.script or "item"


def most_at_once(executions):
    edges = sorted([(e.start, 1) for e in executions] + [(e.end, -1) for e in executions])
    return max(itertools.accumulate(change for _, change in edges), default=0)
