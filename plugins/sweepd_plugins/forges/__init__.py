"""Registers GitHub, GitLab and Gitea, with their keys. Each client is imported on first use."""

import re
from collections.abc import Iterable
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from sweepd.plugin import Forge, ForgeType, HostSecret, Table, Text, hookimpl
from sweepd_plugins.addresses import HttpAddress


def _site(url: str) -> str:
    parts = urlsplit(url)
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("must be the site's address alone; give the password as `token`")
    return re.sub(r"/api/v\d$", "", url.rstrip("/"))


Site = Annotated[HttpAddress, AfterValidator(_site)]


class GiteaConfig(Table):
    url: Site
    """The address of the site."""
    token: HostSecret


class GitLabConfig(Table):
    url: Site = "https://gitlab.com"
    """The address of the site."""
    token: HostSecret


class GitHubApp(Table):
    id: Text = Field(min_length=1)
    """The App's client id, or its number."""
    private_key: HostSecret
    """In PEM form."""


class GitHubConfig(Table):
    url: Site = "https://github.com"
    """The address of the site."""
    token: HostSecret | None = None
    app: GitHubApp | None = None

    @model_validator(mode="after")
    def _one_account(self) -> Self:
        if (self.token is None) == (self.app is None):
            raise ValueError("give either `token` or `app`")
        return self


def _gitea(config: GiteaConfig) -> Forge:
    from sweepd_plugins.forges.github import Gitea

    return Gitea(config)


def _github(config: GitHubConfig) -> Forge:
    from sweepd_plugins.forges.github import GitHub

    return GitHub(config)


def _gitlab(config: GitLabConfig) -> Forge:
    from sweepd_plugins.forges.gitlab import GitLab

    return GitLab(config)


@hookimpl
def register_forges() -> Iterable[ForgeType]:
    return [
        ForgeType(name="gitea", config=GiteaConfig, create=_gitea),
        ForgeType(name="github", config=GitHubConfig, create=_github),
        ForgeType(name="gitlab", config=GitLabConfig, create=_gitlab),
    ]
