"""The keys of the `pull-requests` trigger."""

import re

from pydantic import Field, field_validator

from sweepd.model.base.tables import Duration, Table

TRIGGER_TYPE = "pull-requests"
ORIGIN = f"{TRIGGER_TYPE} trigger: "
"""How the `origin` of its runs begins."""


class RequestKeys(Table):
    forge: str
    """One of the config's `[forges.NAME]`."""
    repository: str
    """Its path on the forge, such as `team/engine`."""
    interval: Duration = Field(default=60.0, gt=0)
    """The time between looks at the forge."""
    fork_executor: str | None = None
    """A sandboxed executor. Without one, a fork's code never runs."""
    trust_branches: bool = False
    """A branch's code may run with the daemon's own files in view."""
    skip_drafts: bool = False
    labels: list[str] = Field(default_factory=list)
    """Only requests that have one of these."""
    base_branches: list[str] = Field(default_factory=list)
    """Only requests to a branch that matches one of these patterns."""
    paths: list[str] = Field(default_factory=list)
    """Only requests that change one of these files, folders or patterns."""
    on_request: bool = False
    """Measure only after `/sweepd run`."""
    advisory: bool = False
    """Never fail the status."""
    tell_culprits: bool = True
    """Comment on the request that brought a commit which the history finds to be a culprit."""

    @field_validator("repository")
    @classmethod
    def _is_path(cls, text: str) -> str:
        if not re.fullmatch(r"[\w.-]+(/[\w.-]+)+", text, re.A) or {".", ".."} & {*text.split("/")}:
            raise ValueError("must be the repository's path on the forge, such as team/engine")
        return text
