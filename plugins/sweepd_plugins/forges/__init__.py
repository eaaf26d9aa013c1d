"""GitHub, GitLab and Gitea. Their clients are imported only when a config names them."""

from collections.abc import Iterable

from sweepd.plugin import Forge, ForgeType, hookimpl
from sweepd_plugins.forges.config import GiteaConfig, GitHubConfig, GitLabConfig


def _gitea(config: GiteaConfig) -> Forge:
    from sweepd_plugins.forges.gitea import Gitea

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
