"""What releases have promised. A failure here means a break for users, not a test to update."""

import functools
from pathlib import Path

import pytest

from tests.support.releases import RELEASES, install


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under xdist, one worker takes them all, so that each release is set up once."""
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.xdist_group("promises"))


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Installs a release once, though pytest sets `release` up again for tests of only some."""
    return functools.cache(lambda commit: install(commit, tmp_path_factory.mktemp("release")))


@pytest.fixture(scope="session", params=RELEASES, ids=lambda commit: commit[:7])
def release(request, installed):
    return installed(request.param)
