"""The steps around a run's items, and which of them an item needs."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias, get_args

from pydantic import BaseModel

from sweepd.model.base.values import Value, as_text

StepKind: TypeAlias = Literal["build", "setup", "teardown"]
STEP_KINDS: tuple[StepKind, ...] = get_args(StepKind)


class Variant(NamedTuple):
    """A build, with the values of the parameters that a step is run for."""

    build: str | None
    values: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, build: str | None, params: Mapping[str, Value], names: Iterable[str]) -> "Variant":
        return cls(build, tuple({name: as_text(params[name]) for name in names}.items()))

    def narrowed(self, names: Iterable[str]) -> "Variant":
        return Variant.of(self.build, dict(self.values), names)


class Step(BaseModel):
    idx: int
    kind: StepKind
    variant: Variant
    state: Literal[
        "pending", "checked_out", "running", "sealing", "copying", "succeeded", "failed", "closed"
    ] = "pending"
    """`closed`: the run is done with it. Only a build is checked out, sealed or copied."""
    attempt: int = 0
    interruptions: int = 0
    failure: str = ""
    workspace: str | None = None
    """For a build: the name of the kept build that it makes or uses."""
    reuses: tuple[int, int, int] | None = None
    """For a build that was not made again: the run, index and number of the attempt that did."""
    copied_at: float | None = None
    """For a kept build: when the run got its copy."""
    is_private: bool = False
    """For a build: the run makes its own and keeps it from others, since sharing one went wrong."""
    closing: Literal["", "switch", "lost"] = ""
    """For a setup: why it is to be torn down before the run ends."""
    closes: int | None = None
    """For a teardown: the index of its setup."""

    @property
    def is_settled(self) -> bool:
        return self.state in ("succeeded", "failed", "closed")
