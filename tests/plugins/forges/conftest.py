import pytest

from tests.support.forges.fixtures import create_forge, gitea, no_pause_between_writes  # noqa: F401


@pytest.fixture
def create(site, no_pause_between_writes):  # noqa: F811
    return lambda: create_forge(site.config)
