"""The contract suite, with the fixtures that all executors with `HostSecret`s can share."""

import pytest

from sweepd.testing.executor import ExecutorContract
from sweepd.testing.executor_driver import MemoryStorage
from tests.support.minio import Minio


class FullContract(ExecutorContract):
    @pytest.fixture
    def storage(self, request, tmp_path):
        """Only one test needs an S3 server, and the rest should run where there is none."""
        if "an_object" not in request.node.name:
            yield MemoryStorage()
            return
        with Minio(tmp_path / "minio") as minio:
            yield minio.storage()

    @pytest.fixture
    def secret(self):
        return "password", "correct horse's $battery"

    @pytest.fixture
    def secrets_table(self, secret, tmp_path):
        name, value = secret
        (tmp_path / name).write_text(value)
        return {name: {"file": str(tmp_path / name)}}
