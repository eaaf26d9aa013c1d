"""The whole engine and real SQLite on one thread, with a set clock and a scripted backend."""

import dataclasses
import functools
import itertools
import math
import os
import textwrap
import tomllib
from pathlib import Path
from unittest import mock

from sweepd.engine.assembly import assemble
from sweepd.engine.runs.lifecycle import Runs
from sweepd.engine.services.clock import Clock
from sweepd.engine.services.extraction.reading import read_metrics
from sweepd.engine.services.settings import Choice, ForgeChoice, load_settings
from sweepd.engine.submit import admit
from sweepd.engine.watch.sweeps_dir import sweep_named
from sweepd.model.config.places import ConfigFile
from sweepd.model.run.options import Options
from sweepd.plugin import ExecutorType, ForgeType, Reporter, ReporterType, TryLater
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


class SetWakeups:
    """Alarms that follow the set clock, and folder watches that `World.notice` sets off."""

    def __init__(self, clock):
        self._clock = clock
        self.alarms, self.folders = {}, {}

    def mark_at(self, key, moment):
        self.alarms[key] = moment.timestamp()

    def watch(self, key, folders):
        self.folders[key] = folders

    def forget(self, key):
        self.alarms.pop(key, None)
        self.folders.pop(key, None)

    def notice(self, path):
        for key, folders in self.folders.items():
            for folder, is_deep in folders:
                if folder.resolve() in (path.parents if is_deep else [path.parent]):
                    self.alarms[key] = self._clock.time()

    def take(self):
        due = [key for key, moment in self.alarms.items() if moment <= self._clock.time()]
        for key in due:
            del self.alarms[key]
        return due

    def close(self):
        self._clock.all_wakeups.remove(self)


class SetClock(Clock):
    def __init__(self):
        self.now = 1000.0
        self.all_wakeups = []

    def wakeups(self, wake):
        self.all_wakeups.append(SetWakeups(self))
        return self.all_wakeups[-1]

    def seconds_to_next_alarm(self):
        moments = [moment for each in self.all_wakeups for moment in each.alarms.values()]
        return min(moments, default=math.inf) - self.time()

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


class Inbox(Reporter):
    """A reporter that keeps what it is sent."""

    def __init__(self, events):
        self.events, self.reports = events, []
        self.intercept = lambda name, call: call()
        """Stands between the engine and each delivery."""

    def wants(self, event):
        return self.events is None or event in self.events

    def send(self, report):
        self.intercept("send", lambda: self.reports.append(report))


class World:
    """A daemon's engine with all its reconcilers, and all that is outside it.

    It has the executors `local`, with `slots`, `remote`, with no limit, and `lab`. Nothing happens
    between calls. A function that blocks on the engine, as the API's do, can be called with
    `world.engine`: passes are run while it waits.
    """

    def __init__(self, folder, script=lambda run, task: {}, slots=2, config=""):
        self.folder, self.clock = Path(folder).resolve(), SetClock()
        self.backend = Backend(self.clock, script)
        self.commit = lambda commit: commit()
        """Stands between the engine and each commit."""
        self.choose_jobs = lambda jobs: list(jobs)
        """Which of the waiting workers finish before the next pass."""
        self.fires_triggers = True
        state, self.sweeps = self.folder / "state", self.folder / "sweeps"
        copy_empty_state(state)
        self.sweeps.mkdir(exist_ok=True)
        self._executors = {
            "local": self._executor("local", remote=False, slots=slots),
            "remote": self._executor("scripted", remote=True, slots=None),
            "lab": self._lab(),
        }
        self._config, self._reporters, self._forges = config, {}, {}
        self.settings = self._load_settings()
        self.db = database.Database(state, writable=False)
        self.engine = None
        self._writer = database.open_for_writing(state)
        self._writer.execute("PRAGMA synchronous = OFF")
        self._writer.execute = self._intercepted(self._writer.execute)
        self.restart()

    def _load_settings(self):
        text = textwrap.dedent(self._config)
        loaded = load_settings(ConfigFile(None, text, {"instance": "lab"} | tomllib.loads(text)))
        local = self._executors["local"].type
        scripted = {name: Choice(local, each.config) for name, each in loaded.executors.items()}
        return dataclasses.replace(
            loaded,
            state_dir=self.folder / "state",
            sweeps_dir=self.sweeps,
            executors=scripted | self._executors,
            reporters=loaded.reporters | self._reporters,
            forges=loaded.forges | self._forges,
        )

    def reload(self, config=None):
        """Give the engine new settings, as SIGHUP does. Every executor in them is scripted."""
        self._config = self._config if config is None else config
        settings = self._load_settings()
        self.call(lambda engine: engine.apply_settings(settings))
        self.settings = settings

    def add_reporter(self, events=None):
        """Configure a reporter, and return the `Inbox` that catches its reports."""
        inbox = Inbox(events)
        kind = ReporterType(name="inbox", config=NoKeys, create=lambda _: inbox)
        self._reporters["chat"] = Choice(kind, NoKeys())
        self.reload()
        return inbox

    def add_forge(self, name, forge):
        """Configure `forge`, a `Forge` that outlives restarts, as `[forges.NAME]`."""
        kind = ForgeType(name="simulated", config=NoKeys, create=lambda _: forge)
        self._forges[name] = ForgeChoice(kind, NoKeys(), frozenset())
        self.reload()

    def write_file(self, name, text):
        """Write a file under the world's folder, and set off the watches on it."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        os.utime(path, (self.clock.time() - 1,) * 2)  # so that it does not look half saved
        self.notice(path)
        return path

    def notice(self, path):
        """Set off the watches on a file that the test has changed or removed."""
        for wakeups in self.clock.all_wakeups:
            wakeups.notice(path)

    def watch(self, name, text):
        """Put a whole sweep file in `sweeps_dir`, and return its path."""
        return self.write_file(f"sweeps/{name}.toml", text)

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
        self.clock.all_wakeups.clear()
        with mock.patch.object(database, "open_for_writing", lambda _: self._writer):
            engine = self.engine = assemble(
                self.settings,
                fires_triggers=self.fires_triggers,
                clock=self.clock,
                pools=self._pools,
            )
        engine.services.reader = lambda: self.db
        engine.services.extractor._read = read_metrics  # a process for it would be slow to start
        engine.call = self._call_from_worker
        engine.wait_for_pass = lambda after, seconds: self.step(seconds)

    def _call_from_worker(self, action):
        """There is no other thread to run the pass for which `Engine.call` waits."""
        future = self.engine.call_soon(action)
        while not future.done():
            self.engine.run_pass()
        self.engine.wake()  # the workers that those passes asked for have yet to run
        return future.result()

    def step(self, max_seconds=math.inf):
        """Run one pass, then some workers, then the sleep that the engine asked for."""
        try:
            is_good = self.engine.run_pass()
            for job in self.choose_jobs(self._pools.jobs):
                self._pools.jobs.remove(job)
                job()
        except Crash:
            self.restart()
            return
        wait = self.engine.seconds_to_sleep() if is_good else 0.5
        wait = min(wait, max_seconds, self.clock.seconds_to_next_alarm())
        self.clock.sleep(max(min(wait, 0.1) if self._pools.jobs else wait, 0.001))

    def catch_up(self):
        """Do all that is due now, and return once the engine would sleep."""
        for _ in range(20_000):
            self.step(0)
            is_due = not self.engine.seconds_to_sleep() or self.clock.seconds_to_next_alarm() <= 0
            if not (is_due or self._pools.jobs):
                return
        raise AssertionError(f"the engine spins: {self._live()}")

    def skip(self, seconds):
        """Jump ahead with no pass on the way, which is cheap even for days, and catch up."""
        self.clock.sleep(seconds)
        self.catch_up()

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
            self.step(0)
            if future.done() and not future.exception():
                return future.result()
            if future.done() and not isinstance(future.exception(), TryLater):
                raise future.exception()

    def submit(self, text, name="sweep", **options):
        text, path = f"command = ['work']\n{text}", f"{self.folder}/{name}.toml"
        return self._admit(text, path, options)

    def submit_named(self, name, **options):
        """Start a run of a watched sweep."""
        file = sweep_named(self.engine, name)
        return self._admit(file.text, file.path, options)

    def _admit(self, text, path, options):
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

    def runs(self, sweep=None):
        """Return the runs of a sweep, or of all, oldest first."""
        every = [self.run(row["id"]) for row in self.db.all("SELECT id FROM runs ORDER BY id")]
        return [run for run in every if sweep in (None, run["sweep"])]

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
