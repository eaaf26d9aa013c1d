"""What the parts of a live run share. Each part alone writes the attributes that it adds."""

from dataclasses import dataclass

from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.state import RunState
from sweepd.engine.services.workers import Waker, Workers
from sweepd.store.database import Database


@dataclass(frozen=True)
class RunScope:
    """One run's view of the pass. Workers are given `context`, and nothing else of it."""

    context: RunContext
    state: RunState
    db: Database
    workers: Workers
    waker: Waker


class Part:
    def __init__(self, scope: RunScope) -> None:
        self._context, self._state, self._db = scope.context, scope.state, scope.db
        self._workers, self._waker = scope.workers, scope.waker
        self._id, self._sweep = scope.context.id, scope.context.sweep
        self._services = scope.context.services
        self._clock = self._services.clock
