import pytest

from tests.support.forges.fixtures import gitea  # noqa: F401
from tests.support.forges.gitlab import GitLabStandIn
from tests.support.forges.watching import Watcher


@pytest.fixture
def site(tmp_path):
    """GitLab, since it needs no pause between writes, and refuses quick actions."""
    with GitLabStandIn(tmp_path / "site") as stand_in:
        yield stand_in


@pytest.fixture
def watcher(tmp_path, site):
    with Watcher(tmp_path / "daemon", site) as daemon:
        yield daemon
