"""A pipeline's files arrive whole when each stage is on another executor."""

from tests.support.aws_batch.server import FakeBatch
from tests.support.daemon import Daemon, executor_toml, wait_for
from tests.support.minio import Minio
from tests.support.relay import check_relay, check_rungs
from tests.support.ssh_host import SshHost, config_for
from tests.support.swarming.server import Swarming


def test_files_are_handed_on_between_ssh_batch_and_swarming(tmp_path):
    with (
        Minio(tmp_path / "minio") as minio,
        FakeBatch(tmp_path / "aws", minio) as aws,
        Swarming(tmp_path / "farm") as farm,
        SshHost(tmp_path / "one", "one") as host,
    ):
        tables = [
            executor_toml("lab", "ssh", **config_for(tmp_path, host)),
            aws.config_toml("aws"),
            farm.config_toml("farm"),
            minio.config(),
        ]
        with Daemon(tmp_path / "daemon", "".join(tables)).start() as daemon:
            check_relay(daemon, ["lab", "aws", "farm"], "busybox:1")
            check_rungs(daemon, ["lab", "aws", "farm"], "busybox:1")
            wait_for(lambda: not host.leftovers(), "the host to be clean")
