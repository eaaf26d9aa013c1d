"""The keys of config.toml. Tables that belong to plugins are validated by the engine."""

import ipaddress
import re
import socket
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from sweepd.model.base.tables import Duration, Size, Table
from sweepd.model.base.values import Json


class RetentionLimits(Table):
    """When ended runs lose their logs and outputs, and when they go altogether. History stays."""

    max_age: Duration | None = None
    """Delete the files of runs that ended longer ago than this."""
    max_size: Size | None = None
    """Delete the oldest runs' files while all files take more than this."""
    max_run_age: Duration | None = None
    """Drop the runs that ended longer ago than this, with their items and results."""
    keep_runs: int = Field(default=3, ge=0)
    """This many of each sweep's newest runs stay, with their files, whatever the limits say."""


class Retention(RetentionLimits):
    min_free: Size = 256 * 2**20
    """No new job starts while the state folder's disk has less room than this."""
    max_builds_size: Size = 20 * 2**30
    """Kept builds beyond this size go, the longest unused first. So do the sweeps' caches."""

    @property
    def has_limits(self) -> bool:
        return (self.max_age, self.max_size, self.max_run_age) != (None, None, None)


def split_address(listen: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[(.+)\]|([^:\s]+)):(\d{1,5})", listen)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError('must be a host and a port, like "127.0.0.1:9847"')
    return match[1] or match[2], int(match[3])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _address(listen: str) -> str:
    split_address(listen)
    return listen


def _url(url: str) -> str:
    if not re.fullmatch(r"https?://[^/\s?#]+/?", url):
        raise ValueError('must be an address with no path, like "https://sweepd.example.com"')
    return url.rstrip("/")


class Token(Table):
    file: str
    """Holds the token."""
    may: Literal["read", "submit", "admin"]
    """Each includes those before it. Whoever may submit runs code as the daemon's user."""


class Http(Table):
    listen: Annotated[str, AfterValidator(_address)] | None = None
    """The TCP address of the pages, /metrics and the API."""
    token_file: str | None = None
    """Holds a token that may do everything."""
    tokens: dict[Annotated[str, Field(pattern=r"^\w[\w.@-]{0,99}$")], Token] = Field(
        default_factory=dict
    )
    """By the name that runs record. Without any token, nothing can be changed over TCP."""
    report_token_file: str | None = None
    """Holds a token that is good for POST /api/v1/events alone."""
    public_read: bool = False
    """Let anyone who reaches the port read, and not only the users of the Unix socket."""
    private_read: bool = False
    """Reading over TCP needs a token for the socket's users too, and so does /metrics."""
    public_url: Annotated[str, AfterValidator(_url)] | None = None
    """The address at which people and remote jobs reach the daemon."""


class StorageBasics(Table):
    """The keys of `[storage]` that every type has."""

    type: str = "filesystem"
    inline_limit: Annotated[Size, Field(le=2**20)] = 16 * 2**10
    """Logs and outputs up to this size stay in SQLite."""


class ForgeBasics(Table):
    """The keys of `[forges.NAME]` that every type has."""

    approvers: list[str] = Field(default_factory=list)
    """Accounts whose commands count, besides those that the forge shows to have write access."""


class Config(Table):
    state_dir: str | None = None
    """Where the database, the socket and, by default, large files are."""
    sweeps_dir: str | None = None
    """A watched folder of sweeps, whose triggers are live."""
    autostart: bool = True
    """Commands start a daemon if none is running."""
    idle_exit: Annotated[Duration, Field(gt=0)] = 300
    """A daemon that a command started leaves after this long with nothing to do."""
    instance: str = Field(default_factory=socket.gethostname, pattern=r"^[\w][\w.-]*$")
    """Names this daemon in storage keys and reports. Default: the host name."""
    http: Http = Field(default_factory=Http)
    executors: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], Json] = Field(
        default_factory=dict
    )
    storage: Json = Field(default_factory=dict)
    reporters: dict[str, Json] = Field(default_factory=dict)
    forges: dict[str, Json] = Field(default_factory=dict)
    retention: Retention = Field(default_factory=Retention)
