"""One task's stdout and outputs, brought to the daemon's host and read as its items' results."""

import shutil
import threading
from collections.abc import Iterator, Set
from pathlib import Path

from sweepd.plugin import Batch, Link, NotFound, Observation, Refused, Task, TryLater, launcher
from sweepd_plugins.executors.swarming.program import outputs_name
from sweepd_plugins.executors.swarming.services.api import TasksApi
from sweepd_plugins.executors.swarming.services.cas import Cas
from sweepd_plugins.executors.swarming.services.messages import CasReference, TaskResult


class TaskStream:
    def __init__(
        self, api: TasksApi, cas: Cas, batch: Batch, job: int, task_id: str, folder: Path
    ) -> None:
        self._api, self._cas, self._task_id, self._folder = api, cas, task_id, folder
        self._reader = launcher.JobReader(batch, job, folder, self._retrieve)
        self._reading = threading.Lock()
        self._output_root: CasReference | None = None

    def catch_up(self, ended: bool) -> None:
        with self._reading:
            for chunk in self._api.stdout(self._task_id, self._reader.resume()):
                # NULs stand for a part that the server lacks, and that may yet arrive.
                received, hole, _ = chunk.partition(b"\0")
                self._reader.feed(chunk if ended else received)
                if hole and not ended:
                    return

    def log(self, position: int, offset: int) -> Iterator[bytes]:
        self.catch_up(ended=False)
        return self._reader.log(position, offset)

    def observe(
        self, pending: Set[int], result: TaskResult, end: launcher.JobEnd | None
    ) -> list[Observation]:
        self._output_root = root = result.cas_output_root
        links = [Link("task", self._api.page(self._task_id))]
        if root:
            links.append(Link("outputs", f"cas://{root.cas_instance}/{root.digest}"))
        return self._reader.observe(
            pending, end, external_id=self._task_id, host=result.bot_id, links=links
        )

    def _retrieve(self, task: Task, target: Path) -> bool:
        tree, partial = self._folder / "cas", self._folder / "cas.partial"
        try:
            if self._output_root and not tree.exists():
                shutil.rmtree(partial, ignore_errors=True)
                self._cas.download(self._output_root, partial)
                partial.rename(tree)
            shutil.copyfile(tree / outputs_name(task), target)
        except (NotFound, FileNotFoundError):
            return False
        except Refused as refusal:
            # The work is done, and its outputs can still be had once the config is fixed.
            raise TryLater(str(refusal)) from None
        return True
