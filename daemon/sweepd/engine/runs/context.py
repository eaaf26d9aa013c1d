"""What a worker may know of a run. None of it changes while the run is live."""

import threading
from dataclasses import dataclass, field

from sweepd.engine.runs.folders import RunFolders
from sweepd.engine.runs.tasks import TaskFactory
from sweepd.engine.services.blobs import run_prefix
from sweepd.engine.services.context import Services
from sweepd.engine.services.sweep_folder import SweepFolder
from sweepd.model.run.definition import Definition
from sweepd.model.run.sample import Strategy
from sweepd.model.sweep.keys import Sweep


@dataclass(frozen=True)
class RunContext:
    services: Services
    id: int
    label: str
    """Unique for ever, though a restored backup reuses ids."""
    definition: Definition
    tasks: TaskFactory
    strategy: Strategy
    stopping: threading.Event
    earlier_places: dict[bytes, int] = field(default_factory=dict)
    """For a retry with another file: the index that each success had. It is read on first use."""

    @property
    def sweep(self) -> Sweep:
        return self.definition.sweep

    @property
    def folders(self) -> RunFolders:
        return self.tasks.folders

    @property
    def sweep_folder(self) -> SweepFolder:
        return self.tasks.files.folder

    @property
    def storage_prefix(self) -> str:
        instance = self.services.settings.config.instance
        return run_prefix(self.definition.file.name, instance, self.label)
