"""Registers the SSH executor, with its keys in the config and in a sweep's `[ssh]`."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from sweepd.plugin import (
    Duration,
    Executor,
    ExecutorContext,
    ExecutorType,
    HostSecret,
    Table,
    Text,
    hookimpl,
)


def _host(name: str) -> str:
    if not re.fullmatch(r"\w[\w.@:%+-]{0,200}", name, re.ASCII):
        raise ValueError('is not a host; write it like "bench1" or "me@bench1.example.com"')
    if name.count(":") == 1:
        raise ValueError("cannot have a port; give it a `Host` entry with `Port` in ssh's config")
    return name


def _distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError("names a host twice; for more jobs at once, raise `slots_per_host`")
    return names


class SshConfig(Table):
    hosts: Annotated[
        list[Annotated[str, AfterValidator(_host)]], Field(min_length=1), AfterValidator(_distinct)
    ]
    """The machines, by the names that `ssh` knows."""
    ssh_config: str | None = None
    """A file for `ssh -F`. Default: the user's own config."""
    slots_per_host: int = Field(default=1, ge=1, le=1024)
    """Most jobs at once on each host."""
    work_dir: str = Field(default="~/.cache/sweepd-jobs", min_length=1)
    """The folder on each host for scripts, logs and copies of inputs."""
    secrets: dict[str, HostSecret] = Field(default_factory=dict)
    """The secrets that sweeps may name."""
    poll_interval: Duration = Field(default=2.0, gt=0)
    """The longest pause between two looks at a host's jobs."""
    lost_after: Duration = 300.0
    """How long a host may be out of reach before its jobs are given up and tried elsewhere."""


class SshSettings(Table):
    hosts: Annotated[list[Text], Field(min_length=1)] | None = None
    """Which of the executor's hosts to use. Default: all."""


def _create(config: SshConfig, context: ExecutorContext) -> Executor:
    from sweepd_plugins.executors.ssh.executor import SshExecutor

    return SshExecutor(config, context)


@hookimpl
def register_executors() -> list[ExecutorType]:
    return [ExecutorType(name="ssh", config=SshConfig, settings=SshSettings, create=_create)]
