"""Registers storage in an S3 bucket, such as AWS's, MinIO's or IBM's, with its keys."""

import re
from collections.abc import Iterable
from pathlib import Path

from pydantic import field_validator

from sweepd.plugin import Storage, StorageType, Table, hookimpl
from sweepd_plugins.addresses import HttpAddress


class S3Config(Table):
    bucket: str
    """The name of a bucket that exists."""
    prefix: str = ""
    """A folder in the bucket, below which everything is kept."""
    region: str | None = None
    """Default: the one that the AWS environment or profile names."""
    endpoint: HttpAddress | None = None
    """The address of a service other than AWS's own, such as MinIO or IBM COS."""
    job_endpoint: HttpAddress | None = None
    """The address at which remote jobs reach the service. Default: `endpoint`."""

    @field_validator("bucket")
    @classmethod
    def _bare_name(cls, bucket: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,255}", bucket):
            raise ValueError("must be the bucket's name alone, without s3://; folders go in prefix")
        return bucket

    @field_validator("prefix")
    @classmethod
    def _plain_folder(cls, prefix: str) -> str:
        folder = prefix.strip("/")
        if folder and {"", ".", ".."} & set(folder.split("/")):
            raise ValueError('must be a plain folder in the bucket, like "team/bench"')
        return folder

    @field_validator("region")
    @classmethod
    def _region_name(cls, region: str | None) -> str | None:
        if region is not None and not re.fullmatch(r"[A-Za-z0-9]+(-[A-Za-z0-9]+)*", region):
            raise ValueError('is not a region; write it like "eu-west-1"')
        return region


def _create(config: S3Config, state_dir: Path) -> Storage:
    from sweepd_plugins.storage.s3.storage import S3Storage

    return S3Storage(config)


@hookimpl
def register_storage() -> Iterable[StorageType]:
    return [StorageType(name="s3", config=S3Config, create=_create)]
