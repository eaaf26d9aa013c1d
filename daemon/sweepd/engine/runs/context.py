"""What a worker may know of a run. None of it changes while the run is live."""

import threading
from dataclasses import dataclass
from pathlib import Path

from sweepd.engine.runs.tasks import TaskFactory
from sweepd.engine.services.blobs import run_prefix
from sweepd.engine.services.context import Services
from sweepd.model.run.sample import Strategy
from sweepd.model.run.submission import Definition
from sweepd.model.sweep.cache_key import fingerprint
from sweepd.model.sweep.keys import Sweep


def run_folder(state_dir: Path, label: str) -> Path:
    return state_dir / "work" / ".runs" / label


def workdir(definition: Definition, folder: Path, build: str | None) -> Path:
    """Where a build's items and steps start, given the run's folder."""
    return folder / fingerprint(build)[:12] if definition.sweep.source else definition.folder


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

    @property
    def sweep(self) -> Sweep:
        return self.definition.sweep

    @property
    def folder(self) -> Path:
        return run_folder(self.services.state_dir, self.label)

    @property
    def storage_prefix(self) -> str:
        instance = self.services.settings.config.instance
        return run_prefix(self.definition.file.name, instance, self.label)
