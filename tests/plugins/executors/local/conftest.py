import pytest

from sweepd.plugin import ExecutorContext
from sweepd.testing.executor_driver import Driver, MemoryStorage
from sweepd_plugins.executors.local import LocalConfig, LocalSettings
from sweepd_plugins.executors.local.executor import LocalExecutor


@pytest.fixture
def config():
    return LocalConfig()


@pytest.fixture
def local(tmp_path, config):
    context = ExecutorContext(name="local", scratch=tmp_path / "scratch", storage=MemoryStorage())
    defaults = {"settings": LocalSettings(), "host_env": {"PATH": "/usr/bin:/bin"}}
    driver = Driver(lambda context: LocalExecutor(config, context), context, tmp_path, defaults)
    yield driver
    driver.tidy_up()
