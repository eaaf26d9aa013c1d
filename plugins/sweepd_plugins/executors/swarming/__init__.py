"""Registers the LUCI Swarming executor, with its keys in the config and in `[swarming]`."""

import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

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
from sweepd.plugin._internal import matching
from sweepd_plugins.addresses import HttpAddress, is_loopback

_PROJECT = r"(?:[a-z][a-z0-9-]{4,28}[a-z0-9]|google\.com:[^/]{1,100})"
_PUBSUB_NAME = r"(?!goog)[A-Za-z][A-Za-z0-9._~+%-]{3,255}"


def _safe_for_tokens(address: str) -> str:
    parts = urlsplit(address)
    if parts.scheme != "https" and not is_loopback(parts.hostname or ""):
        raise ValueError("plain HTTP is allowed only to loopback; start it with https://")
    if parts.query or parts.fragment or "@" in parts.netloc:
        raise ValueError("takes no user, query or fragment; remove that part")
    return address.rstrip("/")


_Address = Annotated[HttpAddress, AfterValidator(_safe_for_tokens)]
_Command = Annotated[list[str], Field(min_length=1)]
_Pool = Annotated[
    str, matching(r"(?! )[ -9;-{}~]{1,256}(?<! )", "must be one pool's name, with no `:` or `|`")
]
_Realm = Annotated[
    str,
    matching(
        r"[a-z0-9_-]{1,100}:[a-z0-9_./-]{1,400}", 'must be like "project:name", in lower case'
    ),
]
_Account = Annotated[
    str,
    matching(
        r"none|bot|(?=[!-~]{1,128}\Z)[^@]+@[^@]+", 'must be "none", "bot" or an email address'
    ),
]
_CasInstance = Annotated[
    str,
    matching(
        r"projects/[a-z0-9-]+/instances/[a-z0-9_-]+", 'must be like "projects/P/instances/NAME"'
    ),
]
_Topic = Annotated[
    str,
    matching(
        f"projects/{_PROJECT}/topics/{_PUBSUB_NAME}", 'must be like "projects/my-lab/topics/NAME"'
    ),
]
_Subscription = Annotated[
    str,
    matching(
        f"projects/{_PROJECT}/subscriptions/{_PUBSUB_NAME}",
        'must be like "projects/my-lab/subscriptions/NAME"',
    ),
]


class CasConfig(Table):
    instance: _CasInstance | None = None
    """For a server at APP.appspot.com the default is projects/APP/instances/default_instance."""
    command: _Command = Field(default=["cas"])
    """LUCI's `cas` program."""
    flags: list[str] = Field(default=[])
    """Added to each `cas archive` and `cas download`, such as `-service-account-json FILE`."""
    retention: Annotated[Duration, Field(gt=0)] = 30 * 86400.0
    """How long after its task ended a result with outputs in CAS may be reused."""


class PubSubConfig(Table):
    topic: _Topic
    """Where Swarming announces that a task has changed."""
    subscription: _Subscription | None = None
    """A subscription to pull from. Leave it out if messages are pushed."""
    endpoint: _Address = "https://pubsub.googleapis.com"
    """The address of the Pub/Sub service, for pulling."""


class SwarmingConfig(Table):
    server: _Address
    """The server's address: https, or http on loopback."""
    pool: _Pool
    """The pool of bots that runs every task."""
    realm: _Realm | None = None
    """The tasks' realm. Needed unless the pool has a default."""
    service_account: _Account | None = None
    """What tasks act as: an email address, `bot` or `none`."""
    token_command: _Command | None = None
    """Prints an access token, bare or as JSON with `token` and `expiry`."""
    token_file: str | None = None
    """A file that holds the same, which something else keeps fresh."""
    poll_interval: Annotated[Duration, Field(gt=0)] = 10.0
    """Time between polls of unfinished tasks."""
    secrets: dict[str, HostSecret] = Field(default={})
    """Secrets that sweeps may ask for. They are read here and sent in `secret_bytes`."""
    cas: CasConfig = Field(default_factory=CasConfig)
    """How inputs and outputs travel."""
    pubsub: PubSubConfig | None = None
    """Notifications, which make sweepd notice changes before its next poll."""

    @model_validator(mode="after")
    def _one_token_source(self) -> Self:
        if self.token_command and self.token_file:
            raise ValueError("give `token_command` or `token_file`, not both")
        return self

    @property
    def cas_instance(self) -> str | None:
        app = re.fullmatch(r"https://([a-z0-9-]+)\.appspot\.com", self.server)
        usual = f"projects/{app[1]}/instances/default_instance" if app else None
        return self.cas.instance or usual


# A union would put the names of its branches into error messages.
# A sweep's values may still hold placeholders here, so `rules` judges them later.
_OneOrMore = Annotated[
    list[Text],
    BeforeValidator(
        lambda raw: raw if isinstance(raw, list) else [raw],
        json_schema_input_type=list[Text] | Text,
    ),
]


class CipdPackage(Table):
    name: Text
    """The package, in which the bot fills in `${platform}`, `${os}` and `${arch}`."""
    version: Text
    """An instance id, a `key:value` tag, or a ref such as `latest`."""
    path: Text = "."
    """Where it is installed, from the item's working folder."""


class SwarmingSettings(Table):
    dimensions: dict[str, _OneOrMore] = Field(default={})
    """What a bot must have: every value of a list, and one of the alternatives in `a|b`."""
    priority: int = Field(default=100, ge=1, le=255)
    """The tasks' priority on the server. Lower runs sooner."""
    name_prefix: Text = ""
    """Put in front of each task's name."""
    tags: list[Text] = Field(default=[])
    """More tags for each task, written `key:value`."""
    cipd_packages: list[CipdPackage] = Field(default=[])
    """Packages that the bot installs."""
    cipd_server: Text | None = None
    """The CIPD service, if not the server's default."""
    caches: dict[str, Text] = Field(default={})
    """Folders that a bot keeps between tasks: name, and path from the item's working folder."""
    snapshot_dimensions: list[Text] = Field(default=[])
    """Dimensions in which an item's later bots must match its first."""
    wait_for_capacity: bool = False
    """Keep a task queued even when no live bot matches it."""


def _create(config: SwarmingConfig, context: ExecutorContext) -> Executor:
    from sweepd_plugins.executors.swarming.executor import SwarmingExecutor

    return SwarmingExecutor(config, context)


@hookimpl
def register_executors() -> list[ExecutorType]:
    return [
        ExecutorType(
            name="swarming", config=SwarmingConfig, settings=SwarmingSettings, create=_create
        )
    ]
