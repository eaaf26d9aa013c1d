"""Registers the local executor, with its keys in the config and in a sweep's `[local]`."""

import os
import re
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from sweepd.plugin import (
    Executor,
    ExecutorContext,
    ExecutorType,
    HostSecret,
    Refused,
    Size,
    Table,
    Text,
    hookimpl,
)


class Grants(Table):
    network: bool = False
    """Share the host's network, its loopback included."""
    read: list[str] = Field(default_factory=list)
    """Folders and files to show, such as a compiler below /opt."""
    write: list[str] = Field(default_factory=list)
    """Those that may be changed too. What one run leaves there, the next will find."""

    @field_validator("read", "write")
    @classmethod
    def _absolute(cls, paths: list[str]) -> list[str]:
        if not all(map(os.path.isabs, paths)):
            raise ValueError("write each path from the root, like /opt/llvm")
        return list(map(os.path.normpath, paths))


class LocalConfig(Table):
    slots: int | None = Field(default=None, ge=1)
    """Most items at once. Default: one for each CPU."""
    memory: Annotated[Size, Field(gt=0)] | None = None
    """What the `resources.memory` of running items may add up to. Default: the host's."""
    core_per_slot: bool = False
    """Keep each item on one core, which no other item uses meanwhile."""
    secrets: dict[str, HostSecret] = Field(default_factory=dict)
    """The secrets that sweeps may name."""
    sandbox: bool = False
    """Run steps and items inside bubblewrap."""
    grant: Grants = Grants()
    """What the sandbox lets through."""

    @model_validator(mode="after")
    def _grants_need_a_sandbox(self) -> Self:
        if self.grant != Grants() and not self.sandbox:
            raise ValueError("`grant` opens a sandbox, and there is none; add `sandbox = true`")
        return self


class LocalSettings(Table):
    cpus: Text | None = None
    """The CPUs that items may use, as in `taskset -c`: "2-3,6"."""

    def cpu_numbers(self) -> list[int]:
        if self.cpus is None:
            return []
        if not re.fullmatch(r"\d{1,4}(-\d{1,4})?(,\d{1,4}(-\d{1,4})?)*", self.cpus):
            raise Refused('local.cpus: write a list of CPUs like "2-3,6"')
        spans = [[int(end) for end in part.split("-")] for part in self.cpus.split(",")]
        numbers = {number for span in spans for number in range(min(span), max(span) + 1)}
        if not numbers <= (usable := os.sched_getaffinity(0)):
            raise Refused(f"local.cpus: the daemon may only use CPUs {sorted(usable)}")
        return sorted(numbers)


def _create(config: LocalConfig, context: ExecutorContext) -> Executor:
    from sweepd_plugins.executors.local.executor import LocalExecutor

    return LocalExecutor(config, context)


@hookimpl
def register_executors() -> list[ExecutorType]:
    return [ExecutorType(name="local", config=LocalConfig, settings=LocalSettings, create=_create)]
