"""Gitea, and Forgejo, which has the same API."""

from collections.abc import Sequence

from sweepd.plugin import ForgeComment, NotFound, Refused
from sweepd_plugins.forges.account import TokenAccount
from sweepd_plugins.forges.config import GiteaConfig
from sweepd_plugins.forges.github_style import GitHubStyleForge
from sweepd_plugins.forges.rest import Forbidden, Rest


class Gitea(GitHubStyleForge):
    def __init__(self, config: GiteaConfig) -> None:
        rest = Rest(f"{config.url}/api/v1", {"Accept": "application/json"})
        super().__init__(config.url, rest, TokenAccount(rest, config.token))
        self.page_size = {"limit": 50}

    def request_that_merged(self, repository: str, commit: str) -> int | None:
        try:
            return int(self._get(repository, f"commits/{commit}/pull")["number"])
        except NotFound:
            return None

    def comments(self, repository: str, number: int) -> Sequence[ForgeComment]:
        return self._comments(repository, f"issues/{number}/comments")

    def may_write(self, repository: str, comment: ForgeComment) -> bool:
        try:
            return super().may_write(repository, comment)
        except Forbidden:
            raise Refused(
                "Gitea shows who may write only to a repository's admins; "
                "list them in the forge's `approvers`"
            ) from None
