"""The keys of `[forges.NAME]`."""

import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from sweepd.plugin import HostSecret, Table, Text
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
