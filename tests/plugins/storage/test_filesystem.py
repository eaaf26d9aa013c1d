import pytest

from sweepd.testing import StorageContract
from sweepd_plugins.storage.filesystem import FilesystemConfig, FilesystemStorage


class TestFilesystem(StorageContract):
    @pytest.fixture
    def storage(self, tmp_path):
        return FilesystemStorage(FilesystemConfig(), tmp_path)
