"""GitHub and GitHub Enterprise."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from sweepd.plugin import ForgeComment, Refused
from sweepd_plugins.forges.account import TokenAccount
from sweepd_plugins.forges.config import GitHubConfig
from sweepd_plugins.forges.github_app import AppAccount
from sweepd_plugins.forges.github_style import GitHubStyleForge, listed_request
from sweepd_plugins.forges.rest import Forbidden, Rest

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
# GitHub asks for this, to stay under its secondary limits.
WRITE_GAP_SECONDS = 1.0


def api_root(site: str) -> str:
    """GitHub's own hosts have an `api.` twin. Enterprise Server has a path."""
    parts = urlsplit(site)
    if parts.netloc == "github.com" or parts.netloc.endswith(".ghe.com"):
        return f"{parts.scheme}://api.{parts.netloc}"
    return f"{site}/api/v3"


class GitHub(GitHubStyleForge):
    def __init__(self, config: GitHubConfig) -> None:
        site = config.url.replace("://api.github.com", "://github.com")
        rest = Rest(api_root(site), _HEADERS, WRITE_GAP_SECONDS)
        if config.app:
            super().__init__(site, rest, AppAccount(rest, config.app))
        else:
            assert config.token
            super().__init__(site, rest, TokenAccount(rest, config.token))
        self.page_size = {"per_page": 100}

    def request_that_merged(self, repository: str, commit: str) -> int | None:
        try:
            found = self._get(repository, f"commits/{commit}/pulls")
        except Forbidden:
            raise
        except Refused:  # it has no such commit
            return None
        requests = filter(None, map(listed_request, found))
        return next((request.number for request in requests if request.merged_as), None)

    def comments(self, repository: str, number: int) -> Sequence[ForgeComment]:
        return self._comments(repository, f"issues/{number}/comments", **self.page_size)
