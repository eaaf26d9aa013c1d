"""The small vocabulary that every layer shares."""

import datetime
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

Json: TypeAlias = dict[str, Any]
Value: TypeAlias = str | int | float | bool
Params: TypeAlias = dict[str, Value]
Better: TypeAlias = Literal["higher", "lower"]
Phase: TypeAlias = Literal["queued", "initializing", "running", "succeeded", "failed", "cancelled"]
Outcome: TypeAlias = Literal[
    "succeeded",
    "failed",
    "invalid",
    "timed_out",
    "out_of_memory",
    "infra_failed",
    "expired",
    "lost",
    "rejected",
    "malformed",
    "cancelled",
]

PHASES: tuple[Phase, ...] = get_args(Phase)
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
FINAL_PHASES: tuple[Phase, ...] = ("succeeded", "failed", "cancelled")


class WrittenFloat(float):
    """A TOML float that remembers its spelling, so that `3.10` can reach an item as written."""

    text: str

    def __new__(cls, text: str) -> "WrittenFloat":
        number = super().__new__(cls, text)
        number.text = text
        return number


def as_value(raw: object) -> Value:
    """A TOML scalar as a parameter. A float that would print differently stays text."""
    if isinstance(raw, WrittenFloat):
        plain = float(raw)
        return plain if repr(plain) == raw.text and raw.text[-1].isdigit() else raw.text
    if isinstance(raw, datetime.date | datetime.time):
        return raw.isoformat()
    if isinstance(raw, str) and "\0" in raw:
        raise ValueError("holds a NUL character, which no process can receive; remove it")
    if isinstance(raw, str | int | float):
        return raw
    raise ValueError("must be text, a number, true or false")


def as_text(value: Value) -> str:
    """What an item receives for a parameter."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value)


def label(params: Params) -> str:
    return " ".join(f"{name}={as_text(value)}" for name, value in params.items())


def check_keys(stored: Mapping[str, object], known: Collection[str], under: str = "") -> None:
    for name in stored:
        if name not in known:
            raise ValueError(f"{under}{name} is an unknown key")


_NAME_WIDTH = 200


class Machine(NamedTuple):
    """The hardware and kernel that ran a task. What is not known is empty, or None."""

    cpu: str
    """The model's name."""
    cores: int | None
    """The logical CPUs of the whole machine."""
    kernel: str

    @classmethod
    def named(cls, cpu: str, cores: int | None, kernel: str) -> "Machine":
        """A machine from text as a system prints it, so that one machine always gets one name."""
        cpu, kernel = (
            "".join(filter(str.isprintable, " ".join(text.split())))[:_NAME_WIDTH]
            for text in (cpu, kernel)
        )
        return cls(cpu, cores or None, kernel)

    def __str__(self) -> str:
        cores = f"{self.cores} core{'' if self.cores == 1 else 's'}" if self.cores else ""
        return ", ".join(filter(None, [self.cpu, cores, self.kernel]))
