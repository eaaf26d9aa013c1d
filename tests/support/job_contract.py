"""The contract suite, with the fixtures that all executors with `HostSecret`s can share."""

import pytest

from sweepd.testing.executor import ExecutorContract
from sweepd.testing.executor_driver import MemoryStorage


class FullContract(ExecutorContract):
    @pytest.fixture
    def storage(self, request):
        """Only the tests of objects need an S3 server. The rest run where there is none."""
        if "an_object" not in request.node.name:
            return MemoryStorage()
        return request.getfixturevalue("minio").storage()

    @pytest.fixture
    def secret(self):
        return "password", "correct horse's $battery"

    @pytest.fixture
    def secrets_table(self, secret, tmp_path):
        name, value = secret
        (tmp_path / name).write_text(value)
        return {name: {"file": str(tmp_path / name)}}
