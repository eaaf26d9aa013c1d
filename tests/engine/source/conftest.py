import pytest

from sweepd.engine.services.source import Repository
from sweepd.model.sweep.keys import Source
from tests.support.commits import Commits


@pytest.fixture
def repo(tmp_path):
    return Commits(tmp_path)


@pytest.fixture
def fetched(tmp_path):
    """Opens a source as a submission does."""
    (tmp_path / "own").mkdir()

    def fetched(git="repo", *names, branch=None):
        repository = Repository(Source(git=git, branch=branch), tmp_path, tmp_path / "own")
        repository.fetch(*names)
        return repository

    return fetched


@pytest.fixture
def checked_out(fetched, tmp_path):
    def checked_out(git="repo", build=None):
        repository = fetched(git, build)
        repository.check_out(repository.resolve(build), tmp_path / "at")
        return tmp_path / "at"

    return checked_out
