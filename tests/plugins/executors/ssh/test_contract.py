import pytest

from sweepd_plugins.executors.ssh import SshConfig, SshSettings
from sweepd_plugins.executors.ssh.executor import SshExecutor
from tests.support.daemon import wait_for
from tests.support.job_contract import FullContract
from tests.support.ssh_host import config_for


class TestSsh(FullContract):
    @pytest.fixture
    def shape_defaults(self):
        return {"settings": SshSettings(), "image": "ignored:latest"}

    @pytest.fixture
    def make_executor(self, one, secrets_table, tmp_path):
        (one.home / ".bashrc").write_text("printf 'Welcome\\nto the lab'; echo noise >&2")
        config = SshConfig.model_validate(config_for(tmp_path, one) | {"secrets": secrets_table})
        yield lambda context: SshExecutor(config, context)
        wait_for(lambda: not one.leftovers(), "the host to be clean", 20)
