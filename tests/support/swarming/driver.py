"""Plays the engine's part, for tests that call the Swarming executor directly."""

import itertools
import json

from sweepd.plugin import Batch, ExecutorContext, Shape, Task
from sweepd_plugins.executors.swarming import SwarmingConfig, SwarmingSettings
from sweepd_plugins.executors.swarming.executor import SwarmingExecutor
from tests.support.daemon import wait_for


class Driver:
    def __init__(self, server, folder):
        self.server, self.folder = server, folder
        self.woken = []
        self._names = (f"b-{number}" for number in itertools.count())
        self.restart()

    def restart(self, progress=lambda name, position: None, storage=None, **config):
        """Carry on with a new executor, as a new daemon would."""
        context = ExecutorContext(
            name="farm",
            scratch=self.folder / "scratch",
            storage=storage,
            wake=self.woken.append,
            progress=progress,
        )
        config = self.server.config(**{"poll_interval": 0.02} | config)
        self.executor = SwarmingExecutor(SwarmingConfig.model_validate(config), context)

    def shape(self, settings=None, **fields):
        settings = SwarmingSettings.model_validate(settings or {})
        return Shape(**{"sweep": "demo", "folder": self.folder, "settings": settings} | fields)

    def prepare(self, script="true", tasks=1, **fields):
        """`tasks` is a count, or a list with the fields of each."""
        shape = self.shape(script=script, **fields)
        self.executor.check(shape)
        usual = {"attempt": 0, "argv": [], "workdir": self.folder}
        tasks = [
            _task(at, **usual | {"index": at, "env": {"n": str(at)}} | own)
            for at, own in enumerate([{}] * tasks if isinstance(tasks, int) else tasks)
        ]
        size = shape.items_per_job
        jobs = [tasks[start : start + size] for start in range(0, len(tasks), size)]
        return Work(
            self, Batch(name=next(self._names), run=7, shape=shape, jobs=jobs, width=len(jobs))
        )

    def submit(self, *arguments, **fields):
        return self.prepare(*arguments, **fields).submit()

    def run(self, *arguments, **fields):
        return self.submit(*arguments, **fields).finish()

    def hold_tasks(self):
        self.server.scheduler.on_new_task = lambda task: setattr(task, "held", True)


def _task(position, index, env, **fields):
    """The task's id differs from the item's index, as it does in a run with several stages."""
    env = {"SWEEPD_INDEX": str(index), **env}
    return Task(position=position, index=10**10 + position, env=env, **fields)


class Work:
    def __init__(self, driver, batch):
        self.driver, self.batch = driver, batch
        self.pending = {task.position for task in batch.tasks}
        self.ends = {}
        self._store(driver.executor.prepare(batch))

    def _store(self, handle):
        self.handle = json.loads(json.dumps(handle))

    def submit(self):
        self._store(self.driver.executor.submit(self.batch, self.handle))
        return self

    def cancel(self):
        jobs = range(len(self.batch.jobs))
        self._store(self.driver.executor.cancel(self.batch, self.handle, jobs))
        return self

    def poll(self):
        found, handle = self.driver.executor.poll(self.batch, self.handle, set(self.pending))
        self._store(handle)
        for observation in found:
            if observation.state in ("ended", "skipped"):
                self.pending.remove(observation.position)
                self.ends[observation.position] = observation
        return found

    def log(self, position=0, offset=0):
        return b"".join(self.driver.executor.log(self.batch, self.handle, position, offset))

    def finish(self):
        """The ends, by position."""
        wait_for(lambda: (self.poll(), not self.pending)[1])
        return [self.ends[position] for position in sorted(self.ends)]


def outcomes(ends):
    return [end.outcome or end.state for end in ends]
