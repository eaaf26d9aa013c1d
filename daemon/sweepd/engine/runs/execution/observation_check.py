"""Executors are plugins, so what they report is checked before anything is built on it."""

import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    JsonValue,
    Strict,
    StrictBytes,
    ValidationError,
)

from sweepd.model.base.values import Outcome
from sweepd.plugin import Link, LogPart, Machine, Observation

_Whole = Annotated[int, Field(ge=-(2**63), lt=2**63)]
_Seconds = Annotated[float, Strict(), Field(allow_inf_nan=False, gt=-1e11, lt=1e11)]
# A limit makes pydantic read the text, and so refuse one that cannot be encoded.
_Text = Annotated[str, Strict(), Field(max_length=10_000)]
_Name = Annotated[str, Strict(), Field(pattern=r"^[a-z][a-z0-9_.]{0,63}$")]
_Amount = Annotated[float, Strict(), Field(allow_inf_nan=False, ge=0, lt=2**63)]


def _storable_machine(machine: Machine) -> Machine:
    cpu, cores, kernel = machine
    words = all(
        type(each) is str and len(each) <= 200 and each.isprintable() for each in (cpu, kernel)
    )
    if not words or not (cores is None or (type(cores) is int and 0 < cores < 2**31)):
        raise ValueError("cpu and kernel should be short lines, and cores a count or None")
    return machine


def _storable_part(part: LogPart) -> LogPart:
    start, end, labels, host = part
    if not (type(start) is type(end) is int and 0 <= start <= end < 2**63):
        raise ValueError("start and end should be a range of bytes")
    texts = [host, *labels, *labels.values()] if type(labels) is dict else [None]
    if not all(type(each) is str and each.isprintable() for each in texts):
        raise ValueError("labels should be a dict of lines of text, and host a line")
    return part


class _Storable(BaseModel):
    model_config = ConfigDict(from_attributes=True, defer_build=True)

    state: Literal["queued", "running", "ended", "skipped"]
    reason: InstanceOf[str] | None
    external_id: _Text | int
    host: _Text
    links: Sequence[InstanceOf[Link]] | None
    outcome: Outcome | None
    exit_code: _Whole | None
    wall_time: _Seconds | None
    cpu_time: _Seconds | None
    max_rss: _Whole | None
    measures: Annotated[Mapping[_Name, _Amount], Field(max_length=100)]
    log: StrictBytes | InstanceOf[Path] | None
    log_incomplete: bool
    measured: tuple[_Whole, _Whole] | None
    measured_parts: Sequence[Annotated[InstanceOf[LogPart], AfterValidator(_storable_part)]]
    outputs: InstanceOf[Path] | None
    pins: dict[str, JsonValue] | None
    expires_at: float | None
    machine: Annotated[InstanceOf[Machine], AfterValidator(_storable_machine)] | None


def fault_in(seen: Observation) -> str:
    """The first field that is wrong, with its value and what it should be. Empty if none is."""
    try:
        _Storable.model_validate(seen)
    except ValidationError as error:
        first = error.errors()[0]
        value = reprlib.repr(first["input"])
        return f"{first['loc'][0]}={value}: {first['msg'].removeprefix('Input ')}"
    return ""
