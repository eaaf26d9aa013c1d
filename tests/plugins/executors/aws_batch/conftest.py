import pytest

from sweepd.plugin import ExecutorContext
from sweepd.testing.executor_driver import Driver
from sweepd_plugins.executors.aws_batch import BatchSettings
from sweepd_plugins.executors.aws_batch.api import Aws
from sweepd_plugins.executors.aws_batch.executor import BatchExecutor
from tests.support.aws_batch.server import FakeBatch


@pytest.fixture(autouse=True)
def no_pause_between_retries(monkeypatch):
    monkeypatch.setattr(Aws.call.retry, "sleep", lambda seconds: None)


@pytest.fixture
def aws(minio, tmp_path):
    with FakeBatch(tmp_path / "aws", minio) as stand_in:
        yield stand_in


@pytest.fixture
def drive(aws, minio, tmp_path):
    """Makes a driver, with these keys changed in the executor's config."""

    def make(storage=None, **keys):
        storage = storage or minio.storage()
        context = ExecutorContext(name="aws", scratch=tmp_path / "scratch", storage=storage)
        defaults = {"settings": BatchSettings(), "image": aws.image}
        config = aws.config(**keys)
        return Driver(lambda lent: BatchExecutor(config, lent), context, tmp_path, defaults)

    return make
