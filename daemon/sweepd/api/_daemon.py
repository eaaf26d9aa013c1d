"""The daemon itself, and its upkeep."""

from typing import Literal

from typing_extensions import TypedDict

from sweepd.api._runs import Run


class Error(TypedDict):
    error: str


class Health(TypedDict):
    status: str


class ExecutorHealth(TypedDict):
    name: str
    type: str
    error: str | None


class Daemon(TypedDict):
    version: str
    pid: int
    autostarted: bool
    config: str | None
    config_digest: str
    config_error: str
    """Why the latest reload was refused."""
    config_file_error: str
    """What is wrong with the config file as it is now, if it was edited since it was loaded."""
    paused: str
    executors: list[ExecutorHealth]


class Stopping(TypedDict):
    pid: int


class Plugin(TypedDict):
    name: str
    package: str
    version: str
    provides: dict[str, list[str]]
    error: str | None


class Trigger(TypedDict):
    type: str
    next_poll: str | None
    error: str | None


class WatchedSweep(TypedDict):
    name: str | None
    file: str
    error: str | None
    triggers: list[Trigger]


class ExecutorStatus(ExecutorHealth):
    running: int
    queued: int
    """Items of the runs under way."""
    left_over: int
    """Batches of ended runs that are yet to be stopped or removed."""


class StorageStatus(TypedDict):
    type: str
    uploads_pending: int
    error: str | None


class Status(TypedDict):
    daemon: Daemon
    problems: list[str]
    """Of the daemon, its config, its storage, its reporters and `sweeps_dir`."""
    executors: list[ExecutorStatus]
    storage: StorageStatus
    sweeps: list[WatchedSweep]
    runs: list[Run]
    """Those under way, oldest first. Each one's `reason` says what it waits for."""
    omitted_runs: int


class ForgeCheck(TypedDict):
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str


class Forgotten(TypedDict):
    dry_run: bool
    runs: int
    series: int
    kept_runs: list[int]
    """They have work outstanding, or another sweep's runs need them."""


class RetentionLimits(TypedDict):
    max_age: float | None
    max_size: int | None
    max_run_age: float | None
    keep_runs: int


class Collected(TypedDict):
    dry_run: bool
    runs: int
    files: int
    bytes: int
    kept_bytes: int
    spared_runs: int
    dropped_runs: int
    dropped_builds: int
    dropped_caches: int
    compacted_mirrors: int
    dropped_mirrors: int
    limits: RetentionLimits
