"""Storage in an S3 bucket: AWS, MinIO, IBM Cloud Object Storage and the like."""

from collections.abc import Iterable
from pathlib import Path

from sweepd.plugin import Storage, StorageType, hookimpl
from sweepd_plugins.storage.s3.config import S3Config


def _create(config: S3Config, state_dir: Path) -> Storage:
    from sweepd_plugins.storage.s3.storage import S3Storage

    return S3Storage(config)


@hookimpl
def register_storage() -> Iterable[StorageType]:
    return [StorageType(name="s3", config=S3Config, create=_create)]
