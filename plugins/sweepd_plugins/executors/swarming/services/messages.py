"""The parts of Swarming's replies that sweepd reads. The server leaves out zero values."""

from typing import Annotated

from pydantic import AwareDatetime, Base64Bytes, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

TaskId = Annotated[str, Field(pattern=r"^[0-9a-f]+$")]


class Message(BaseModel):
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
