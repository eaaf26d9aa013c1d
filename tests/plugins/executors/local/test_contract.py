import pytest

from sweepd.plugin import HostSecret
from sweepd.testing import ExecutorContract
from sweepd_plugins.executors.local import LocalConfig, LocalSettings
from sweepd_plugins.executors.local.executor import LocalExecutor
from tests.support.needs import need_program


class TestLocal(ExecutorContract):
    @pytest.fixture
    def storage(self, minio):
        return minio.storage()

    @pytest.fixture
    def secret(self):
        return "db", "hunter2 it's"

    @pytest.fixture
    def make_executor(self, secret, tmp_path):
        name, value = secret
        (tmp_path / "secret").write_text(value)
        config = LocalConfig(secrets={name: HostSecret(file=str(tmp_path / "secret"))})
        return lambda context: LocalExecutor(config, context)

    @pytest.fixture
    def shape_defaults(self):
        return {"settings": LocalSettings(), "host_env": {"PATH": "/usr/bin:/bin"}}


class TestSandboxed(TestLocal):
    # Its `after` signals a process of `before`, and a sandboxed script sees only its own.
    test_steps_surround_the_measured_execution = None

    @pytest.fixture
    def make_executor(self, secret, tmp_path):
        need_program("bwrap")
        name, value = secret
        (tmp_path / "secret").write_text(value)
        config = LocalConfig(
            secrets={name: HostSecret(file=str(tmp_path / "secret"))}, sandbox=True
        )
        return lambda context: LocalExecutor(config, context)
