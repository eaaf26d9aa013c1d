"""A client for Swarming's pRPC API, whose polls are shared between batches."""

import contextlib
import itertools
import json
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, TypeVar

import httpx
import tenacity
from pydantic import AwareDatetime, Base64Bytes, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from sweepd.plugin import Json, NotFound, Refused, TryLater
from sweepd_plugins.executors.swarming.auth import TIMEOUT_SECONDS, Tokens

TaskId = Annotated[str, Field(pattern=r"^[0-9a-f]+$")]


class Message(BaseModel):
    """The part of a reply that sweepd reads. The server leaves out zero values."""

    model_config = ConfigDict(alias_generator=to_camel, frozen=True)


class Digest(Message):
    hash: str = ""
    size_bytes: int = 0

    def __str__(self) -> str:
        return f"{self.hash}/{self.size_bytes}"


class CasReference(Message):
    cas_instance: str = ""
    digest: Digest = Digest()


class Package(Message):
    package_name: str = ""
    version: str = ""
    path: str = ""


class CipdPins(Message):
    packages: tuple[Package, ...] = ()


class BotDimension(Message):
    key: str = ""
    value: tuple[str, ...] = ()


class TaskResult(Message):
    state: str = "INVALID"
    exit_code: int = 0
    failure: bool = False
    internal_failure: bool = False
    bot_id: str = ""
    bot_dimensions: tuple[BotDimension, ...] = ()
    cipd_pins: CipdPins = CipdPins()
    cas_output_root: CasReference | None = None
    completed_ts: AwareDatetime | None = None
    missing_cas: tuple[CasReference, ...] = ()
    missing_cipd: tuple[Package, ...] = ()


class Status(Message):
    code: int = 0
    message: str = ""


class ResultOrError(Message):
    task_id: TaskId
    result: dict[str, object] | None = None
    """Left unread here, so that one task's nonsense does not spoil the rest of the reply."""
    error: Status | None = None


class BatchResults(Message):
    results: tuple[ResultOrError, ...] = ()


class TaggedTask(Message):
    task_id: TaskId
    tags: tuple[str, ...] = ()


class TaskList(Message):
    items: tuple[TaggedTask, ...] = ()
    cursor: str = ""


class Output(Message):
    output: Base64Bytes = b""


NOT_FOUND = 5
_PERMISSION_DENIED = 7
_UNAUTHENTICATED = 16
# CANCELLED, UNKNOWN, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, ABORTED, INTERNAL and UNAVAILABLE.
_TRANSIENT = {1, 2, 4, 8, 10, 13, 14}
_NOBODY = "anonymous:anonymous"
"""The server's name for a caller with no token, who is denied as any other would be."""
_REPLY_PREFIX = b")]}'\n"


class Outage(TryLater):
    """The call may or may not have had its effect, and may work if it is made again."""


# Only a hiccup is ridden out here. The engine backs off through anything longer.
@tenacity.retry(
    retry=tenacity.retry_if_exception_type(Outage),
    wait=tenacity.wait_random_exponential(multiplier=0.2, min=0.05),
    stop=tenacity.stop_after_attempt(4) | tenacity.stop_after_delay(TIMEOUT_SECONDS),
    reraise=True,
)
def call_prpc(server: str, tokens: Tokens, method: str, request: Json) -> Json:
    """Call a method of `swarming.v2.Tasks`, which must be safe to repeat."""
    url = f"{server}/prpc/swarming.v2.Tasks/{method}"
    try:
        reply = tokens.post(url, request, {"X-Prpc-Grpc-Timeout": f"{TIMEOUT_SECONDS}S"})
    except httpx.RequestError as error:
        raise Outage(f"no answer from {server}: {str(error) or type(error).__name__}") from None
    code = _code(reply)
    if code is None:
        raise Outage(f"{server} gave HTTP {reply.status_code}, from something other than Swarming")
    if code == 0:
        return _message(reply.content, server)
    said = " ".join(reply.text.split())[:500]
    if code in _TRANSIENT:
        raise Outage(f"{server} failed with code {code}: {said}")
    if code == _UNAUTHENTICATED or (code == _PERMISSION_DENIED and _NOBODY in said):
        raise TryLater(
            f"{server} does not accept the credentials ({said}); check the executor's "
            "`token_command` or `token_file`, or LUCI_CONTEXT"
        )
    refusal = NotFound if code == NOT_FOUND else Refused
    raise refusal(f"Swarming refused {method} with code {code}: {said}")


def _code(reply: httpx.Response) -> int | None:
    """Return the reply's gRPC code, or None for a proxy's reply, which says nothing of a task."""
    header = reply.headers.get("X-Prpc-Grpc-Code", "")
    if header.isdecimal():
        return int(header)
    return _UNAUTHENTICATED if reply.status_code == httpx.codes.UNAUTHORIZED else None


def _message(content: bytes, server: str) -> Json:
    try:
        message = json.loads(content.removeprefix(_REPLY_PREFIX))
    except ValueError:
        message = None
    if not isinstance(message, dict):
        raise Outage(f"the reply from {server} is cut short, or is not JSON")
    return message


MAX_IDS = 1000
_STDOUT_CHUNK = 4 * 2**20

MessageT = TypeVar("MessageT", bound=Message)


class TasksApi:
    def __init__(self, server: str, tokens: Tokens) -> None:
        self._server, self._tokens = server, tokens

    def page(self, task_id: str) -> str:
        return f"{self._server}/task?id={task_id}"

    def create(self, request: Json) -> str:
        """Return the id of the one task with this `requestUuid`."""
        return self._call("NewTask", request, TaggedTask).task_id

    def results(self, task_ids: Sequence[str]) -> dict[str, TaskResult | Status]:
        """Fetch up to `MAX_IDS` results. A refusal of the whole call says nothing of any task."""
        with _only_delays():
            reply = self._call("BatchGetResult", {"taskIds": task_ids}, BatchResults)
        if [entry.task_id for entry in reply.results] != list(task_ids):
            raise TryLater(f"{self._server} answered about other tasks than those asked for")
        return {entry.task_id: entry.error or _result(entry.result) for entry in reply.results}

    def search(self, tags: Sequence[str]) -> Iterator[TaggedTask]:
        request: Json = {"tags": tags, "state": "QUERY_ALL", "limit": MAX_IDS}
        while True:
            page = self._call("ListTasks", request, TaskList)
            yield from page.items
            if not page.cursor:
                return
            request["cursor"] = page.cursor

    def stdout(self, task_id: str, offset: int) -> Iterator[bytes]:
        """Yield what a task has printed so far, from `offset`."""
        while True:
            request = {"taskId": task_id, "offset": str(offset), "length": str(_STDOUT_CHUNK)}
            with _only_delays():
                chunk = self._call("GetStdout", request, Output).output
            yield chunk
            if len(chunk) < _STDOUT_CHUNK:
                return
            offset += len(chunk)

    def cancel(self, task_id: str) -> None:
        # The reply cannot tell a task that ended from one being killed: only a poll can.
        with _only_delays(), contextlib.suppress(NotFound):
            self._call("CancelTask", {"taskId": task_id, "killRunning": True}, Message)

    def _call(self, method: str, request: Json, reply: type[MessageT]) -> MessageT:
        try:
            return reply.model_validate(call_prpc(self._server, self._tokens, method, request))
        except ValidationError:
            raise TryLater(f"the reply of {self._server} to {method} makes no sense") from None


def _result(fields: dict[str, object] | None) -> TaskResult:
    try:
        return TaskResult.model_validate(fields)
    except ValidationError:
        return TaskResult()


@contextlib.contextmanager
def _only_delays() -> Iterator[None]:
    """Turn a refusal into `TryLater`: tasks that exist carry on, whatever we are refused."""
    try:
        yield
    except Refused as refusal:
        raise TryLater(str(refusal)) from None


Answers = dict[str, TaskResult | Status]


@dataclass
class _Watched:
    task_ids: Sequence[str]
    fetched: int = 0
    """The number of the last fetch that covered it."""
    unread: Answers | None = None
    outdated: bool = False


class SharedPolls:
    """A poller that fills the spare room in one batch's call with the tasks of other batches.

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
        """Note that something has changed, so that the batch's next poll asks the server."""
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
        sharers = [(own, own.task_ids)]
        room = -len(own.task_ids) % MAX_IDS
        for other in sorted(self._batches.copy().values(), key=lambda each: each.fetched):
            task_ids = other.task_ids
            if other is not own and len(task_ids) <= room:
                sharers.append((other, task_ids))
                room -= len(task_ids)
        wanted = list(dict.fromkeys(task_id for _, task_ids in sharers for task_id in task_ids))
        answers: Answers = {}
        for start in range(0, len(wanted), MAX_IDS):
            answers |= self._api.results(wanted[start : start + MAX_IDS])
        number = next(self._fetches)
        for watched, task_ids in sharers:
            watched.fetched = number
            watched.unread = {task_id: answers[task_id] for task_id in task_ids}


_THREADS = 8

T = TypeVar("T")


def for_each(things: Iterable[T], act: Callable[[T], None]) -> None:
    """Act on things in parallel. A failure stops new calls, and is raised once the others end."""
    failures: list[Exception] = []

    def attempt(thing: T) -> None:
        try:
            if not failures:
                act(thing)
        except Exception as failure:
            failures.append(failure)

    with ThreadPoolExecutor(_THREADS, thread_name_prefix="swarming") as pool:
        pool.map(attempt, things)
    if failures:
        raise failures[0]
