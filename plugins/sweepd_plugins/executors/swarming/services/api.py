"""The calls that sweepd makes to Swarming."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TypeVar

from pydantic import ValidationError

from sweepd.plugin import Json, NotFound, Refused, TryLater
from sweepd_plugins.executors.swarming.services import messages, prpc
from sweepd_plugins.executors.swarming.services.messages import Status, TaggedTask, TaskResult
from sweepd_plugins.executors.swarming.services.tokens import Tokens

MAX_IDS = 1000
_STDOUT_CHUNK = 4 * 2**20

MessageT = TypeVar("MessageT", bound=messages.Message)


class TasksApi:
    def __init__(self, server: str, tokens: Tokens) -> None:
        self._server, self._tokens = server, tokens

    def page(self, task_id: str) -> str:
        return f"{self._server}/task?id={task_id}"

    def create(self, request: Json) -> str:
        """The id of the one task with this `requestUuid`."""
        return self._call("NewTask", request, TaggedTask).task_id

    def results(self, task_ids: Sequence[str]) -> dict[str, TaskResult | Status]:
        """For up to `MAX_IDS` tasks. A refusal of the whole call says nothing of any of them."""
        with _only_delays():
            reply = self._call("BatchGetResult", {"taskIds": task_ids}, messages.BatchResults)
        if [entry.task_id for entry in reply.results] != list(task_ids):
            raise TryLater(f"{self._server} answered about other tasks than those asked for")
        return {entry.task_id: entry.error or _result(entry.result) for entry in reply.results}

    def search(self, tags: Sequence[str]) -> Iterator[TaggedTask]:
        request: Json = {"tags": tags, "state": "QUERY_ALL", "limit": MAX_IDS}
        while True:
            page = self._call("ListTasks", request, messages.TaskList)
            yield from page.items
            if not page.cursor:
                return
            request["cursor"] = page.cursor

    def stdout(self, task_id: str, offset: int) -> Iterator[bytes]:
        """What there is now, from `offset`."""
        while True:
            request = {"taskId": task_id, "offset": str(offset), "length": str(_STDOUT_CHUNK)}
            with _only_delays():
                chunk = self._call("GetStdout", request, messages.Output).output
            yield chunk
            if len(chunk) < _STDOUT_CHUNK:
                return
            offset += len(chunk)

    def cancel(self, task_id: str) -> None:
        """The reply cannot tell a task that ended from one being killed: only a poll can."""
        with _only_delays(), contextlib.suppress(NotFound):
            self._call("CancelTask", {"taskId": task_id, "killRunning": True}, messages.Message)

    def _call(self, method: str, request: Json, reply: type[MessageT]) -> MessageT:
        try:
            return reply.model_validate(prpc.call(self._server, self._tokens, method, request))
        except ValidationError:
            raise TryLater(f"the reply of {self._server} to {method} makes no sense") from None


def _result(fields: dict[str, object] | None) -> TaskResult:
    try:
        return TaskResult.model_validate(fields)
    except ValidationError:
        return TaskResult()


@contextlib.contextmanager
def _only_delays() -> Iterator[None]:
    """For calls about tasks that exist: those carry on, whatever we are refused."""
    try:
        yield
    except Refused as refusal:
        raise TryLater(str(refusal)) from None
