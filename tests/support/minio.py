"""A real S3 server: `with Minio(tmp_path / "minio") as minio:`."""

import os
from functools import cached_property

import boto3

from sweepd_plugins.storage.s3 import S3Config
from sweepd_plugins.storage.s3.storage import S3Storage
from tests.support.needs import need_program
from tests.support.servers import Server


class Minio(Server):
    """Accepts the dummy credentials that tests/conftest.py sets. Objects outlive `restart`."""

    ready_path = "/minio/health/cluster"
    bucket = "bench"

    def command(self):
        data, certs = self.folder / "data", self.folder / "certs"
        # A folder is a bucket, so there is one from the start.
        (data / self.bucket).mkdir(parents=True, exist_ok=True)
        options = ["--address", self.address, "--certs-dir", certs, "--quiet"]
        return [need_program("minio"), "server", data, *options]

    def environment(self):
        return {
            "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }

    @cached_property
    def client(self):
        return boto3.Session().client("s3", endpoint_url=self.url)

    def storage(self, **keys):
        return S3Storage(S3Config(**{"bucket": self.bucket, "endpoint": self.url} | keys))

    def config(self, **keys):
        """The `[storage]` table of a config.toml."""
        table = {"type": "s3", "bucket": self.bucket, "endpoint": self.url} | keys
        return "[storage]\n" + "".join(f'{key} = "{value}"\n' for key, value in table.items())

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.bucket, Prefix=prefix
        )
        return [entry["Key"] for page in pages for entry in page.get("Contents", ())]
