"""The handle: which task stands for each job of a batch."""

import copy
import time
import uuid
from dataclasses import asdict, dataclass, field
from typing import Self

from sweepd.plugin import Batch, Handle

_NAMESPACE = uuid.UUID("0b0d3c0e-5f5c-4a0b-9a53-7377656570d0")


@dataclass(kw_only=True)
class Ledger:
    version: int = 1
    request_uuid: str
    """The namespace of the jobs' own. It is stored before any of them is sent."""
    prepared_at: float
    task_ids: list[str | None]
    refusals: dict[str, str] = field(default_factory=dict)
    """Why a job has no task, by its number. A job with neither is in doubt."""

    @classmethod
    def new(cls, batch: Batch) -> Self:
        return cls(
            request_uuid=str(uuid.uuid5(_NAMESPACE, batch.name)),
            prepared_at=time.time(),
            task_ids=[None] * len(batch.jobs),
        )

    @classmethod
    def of(cls, handle: Handle) -> Self:
        """A copy, so that a call that fails leaves the engine's handle as it was."""
        return cls(**copy.deepcopy(handle))

    def handle(self) -> Handle:
        return asdict(self)

    def job_uuid(self, job: int) -> str:
        return str(uuid.uuid5(uuid.UUID(self.request_uuid), str(job)))

    def in_doubt(self) -> list[int]:
        return [
            job
            for job, task_id in enumerate(self.task_ids)
            if task_id is None and str(job) not in self.refusals
        ]

    def adopt(self, task_ids: dict[int, str]) -> None:
        for job, task_id in task_ids.items():
            self.task_ids[job] = task_id
            self.refusals.pop(str(job), None)
