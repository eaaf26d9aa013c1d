"""A sweep's `[swarming]` table. Values may hold placeholders, so `rules` judges them later."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from sweepd.plugin import Table, Text

# A union would put the names of its branches into error messages.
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
