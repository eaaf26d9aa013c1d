"""Shares calls between batches, which the engine polls one at a time."""

import itertools
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from sweepd_plugins.executors.swarming.services.api import MAX_IDS, TasksApi
from sweepd_plugins.executors.swarming.services.messages import Status, TaskResult

Answers = dict[str, TaskResult | Status]


@dataclass
class _Watched:
    task_ids: Sequence[str]
    fetched: int = 0
    """The number of the last fetch that covered it."""
    unread: Answers | None = None
    outdated: bool = False


class SharedPolls:
    """Fills the spare room in one batch's call with the tasks of those that have waited longest.

    Each answer is handed over once, and was fetched after the batch's last poll. So a round of
    polls costs about one call for every `MAX_IDS` tasks, however they are cut into batches.
    """

    def __init__(self, api: TasksApi) -> None:
        self._api = api
        self._fetching = threading.Lock()
        self._fetches = itertools.count(1)
        self._batches: dict[str, _Watched] = {}

    def watch(self, batch_name: str, task_ids: Sequence[str]) -> None:
        self._batches.setdefault(batch_name, _Watched(task_ids)).task_ids = task_ids

    def forget(self, batch_name: str) -> None:
        self._batches.pop(batch_name, None)

    def watches(self, batch_name: str, task_id: str) -> bool:
        watched = self._batches.get(batch_name)
        return watched is not None and task_id in watched.task_ids

    def outdate(self, batch_name: str) -> None:
        """Something has changed, so the batch's next poll must ask the server."""
        if watched := self._batches.get(batch_name):
            watched.outdated = True

    def outdate_if_queued(self, batch_name: str) -> None:
        watched = self._batches.get(batch_name)
        unread = (watched and watched.unread) or {}
        if any(
            isinstance(each, TaskResult) and each.state == "PENDING" for each in unread.values()
        ):
            self.outdate(batch_name)

    def poll(self, batch_name: str, task_ids: Sequence[str]) -> Answers:
        self.watch(batch_name, task_ids)
        own = self._batches[batch_name]
        with self._fetching:
            if own.outdated or not (own.unread or {}).keys() >= set(task_ids):
                own.outdated, own.unread = False, None
                self._fetch(own)
            answers, own.unread = own.unread or {}, None
        return answers

    def _fetch(self, own: _Watched) -> None:
        riders = [(own, own.task_ids)]
        room = -len(own.task_ids) % MAX_IDS
        for other in sorted(self._batches.copy().values(), key=lambda each: each.fetched):
            task_ids = other.task_ids
            if other is not own and len(task_ids) <= room:
                riders.append((other, task_ids))
                room -= len(task_ids)
        wanted = list(dict.fromkeys(task_id for _, task_ids in riders for task_id in task_ids))
        answers: Answers = {}
        for start in range(0, len(wanted), MAX_IDS):
            answers |= self._api.results(wanted[start : start + MAX_IDS])
        number = next(self._fetches)
        for watched, task_ids in riders:
            watched.fetched = number
            watched.unread = {task_id: answers[task_id] for task_id in task_ids}
