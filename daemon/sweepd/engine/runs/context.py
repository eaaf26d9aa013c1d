"""What the code of a live run is given: a worker gets a context, and the loop gets a scope."""

import threading
from dataclasses import dataclass

from sweepd.engine.runs.folders import RunFolders
from sweepd.engine.runs.needs import Needs
from sweepd.engine.runs.state import RunState
from sweepd.engine.runs.tasks import TaskFactory
from sweepd.engine.services.blobs import run_prefix
from sweepd.engine.services.clock import Clock
from sweepd.engine.services.context import Services
from sweepd.engine.services.sweep_folder import SweepFolder
from sweepd.engine.services.workers import Waker, Workers
from sweepd.model.run.definition import Definition
from sweepd.model.run.plan import Stage
from sweepd.model.sweep.keys import Sweep
from sweepd.store.database import Database


@dataclass(frozen=True)
class RunContext:
    """What a worker may know of a run. None of it changes while the run is live."""

    services: Services
    id: int
    label: str
    """Unique for ever, though a restored backup reuses ids."""
    definition: Definition
    folders: RunFolders
    sweep_folder: SweepFolder
    stopping: threading.Event

    @property
    def sweep(self) -> Sweep:
        return self.definition.sweep

    @property
    def storage_prefix(self) -> str:
        instance = self.services.settings.config.instance
        return run_prefix(self.definition.file.name, instance, self.label)


@dataclass(frozen=True)
class StageContext:
    """What a worker may know of one stage of a run."""

    run: RunContext
    stage: Stage
    tasks: TaskFactory
    needs: Needs

    @property
    def services(self) -> Services:
        return self.run.services

    @property
    def definition(self) -> Definition:
        return self.stage.definition

    @property
    def sweep(self) -> Sweep:
        return self.stage.definition.sweep


@dataclass(frozen=True)
class Scope:
    """One run's means of acting inside a pass. A worker never gets these."""

    state: RunState
    db: Database
    workers: Workers
    waker: Waker
    clock: Clock
