"""The route by which `sweepd doctor` tries a forge, with the daemon's own token and user."""

from pathlib import Path

from pydantic import Field

from sweepd import api
from sweepd.engine.pulls.checkup import Checkup
from sweepd.engine.services.source.git import locate
from sweepd.model.base.tables import Table
from sweepd.web.endpoints import API, Call, Endpoint


class ForgeTrial(Table):
    forge: str
    """One of the config's `[forges.NAME]`."""
    repository: str = Field(pattern=r"^[\w.-]+(/[\w.-]+)*$")
    """Its path on the forge, such as `team/engine`."""
    git: str | None = None
    """The sweep's `source.git`."""
    folder: str = "/"
    """The sweep's folder, from which a relative `git` starts."""
    request: int | None = Field(default=None, gt=0)
    """The request that gets a status and a comment. Without one, nothing is written."""
    sweep: str | None = None
    """The name of a sweep whose status must block a merge."""
    branch: str | None = None
    """The branch on which it must do so. Default: the repository's own."""


def check_forge(call: Call) -> list[api.ForgeCheck]:
    """Try a forge's token and permissions on one repository."""
    asked = call.body(ForgeTrial)
    forge = call.services.forge(asked.forge)
    has_approvers = bool(call.services.settings.forges[asked.forge].approvers)
    checkup = Checkup(forge, asked.repository, has_approvers=has_approvers)
    git = asked.git and locate(asked.git, Path(asked.folder))
    return checkup.run(git, asked.request, asked.sweep, asked.branch)


ENDPOINTS = [
    Endpoint(
        "POST",
        f"{API}/forges/check",
        check_forge,
        body=ForgeTrial,
        reply=list[api.ForgeCheck],
        waits_on=lambda call: "forges",
    )
]
