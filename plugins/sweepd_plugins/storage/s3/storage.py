"""The calls to S3."""

import shutil
import threading
import uuid
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import ClientError

from sweepd.plugin import NotFound, ObjectInfo, ObjectStore, Refused
from sweepd_plugins.storage.s3.config import S3Config
from sweepd_plugins.storage.s3.errors import code_of, translated

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

CHUNK = 2**20
LONGEST_SIGNATURE = 7 * 86400
# Callers bring their own threads and their own backoff.
_TRANSFER = TransferConfig(use_threads=False)
_ANY_SERVICE = Config(
    signature_version="s3v4",
    connect_timeout=5,
    read_timeout=30,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=32,
)
# Many S3 look-alikes have no DNS name for each bucket, and refuse AWS's newer checksums.
_LOOK_ALIKE = _ANY_SERVICE.merge(
    Config(
        s3={"addressing_style": "path"},
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
)


class S3Storage(ObjectStore):
    def __init__(self, config: S3Config) -> None:
        self.region = config.region
        self.job_endpoint = config.job_endpoint or config.endpoint
        self._config = config
        self._clients: dict[str | None, S3Client] = {}
        self._lock = threading.Lock()

    def uri(self, key: str) -> str:
        return "s3://" + "/".join(filter(None, (self._config.bucket, self._config.prefix, key)))

    def put(self, key: str, source: Path) -> None:
        self.upload(self.uri(key), source)

    def read(self, key: str, offset: int = 0) -> Iterator[bytes]:
        uri = self.uri(key)
        part: dict[str, Any] = {"Range": f"bytes={offset}-"} if offset else {}
        with translated(uri):
            try:
                body = self._client.get_object(**_address(uri), **part)["Body"]
            except ClientError as error:
                if code_of(error) == "InvalidRange":
                    return
                raise
            with closing(body):
                yield from body.iter_chunks(CHUNK)

    def size(self, key: str) -> int | None:
        found = self.stat(self.uri(key))
        return found.size if found else None

    def delete(self, key: str) -> None:
        uri = self.uri(key)
        with translated(uri):
            self._client.delete_object(**_address(uri))

    def stat(self, uri: str) -> ObjectInfo | None:
        try:
            with translated(uri):
                head = self._client.head_object(**_address(uri))
        except NotFound:
            return None
        return ObjectInfo(uri, head["ContentLength"], _version(head["ETag"]))

    def objects(self, prefix_uri: str) -> Iterator[ObjectInfo]:
        address = _address(prefix_uri)
        bucket = address["Bucket"]
        with translated(prefix_uri):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=bucket, Prefix=address["Key"]):
                for entry in page.get("Contents", ()):
                    # Consoles mark a folder with an empty object, which is nobody's input.
                    if not entry["Key"].endswith("/"):
                        uri = f"s3://{bucket}/{entry['Key']}"
                        yield ObjectInfo(uri, entry["Size"], _version(entry["ETag"]))

    def download(self, uri: str, target: Path, version: str | None = None) -> None:
        condition: dict[str, Any] = {"IfMatch": f'"{version}"'} if version else {}
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with translated(uri):
                body = self._client.get_object(**_address(uri), **condition)["Body"]
                with closing(body), partial.open("wb") as file:
                    shutil.copyfileobj(body, file, CHUNK)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def upload(self, uri: str, source: Path) -> None:
        with source.open("rb") as file, translated(uri):
            self._client.upload_fileobj(file, **_address(uri), Config=_TRANSFER)

    def presign(self, method: str, uri: str, seconds: int) -> str:
        operation = {"GET": "get_object", "PUT": "put_object"}[method]
        with translated(uri):
            return self._client_at(self.job_endpoint).generate_presigned_url(
                operation, _address(uri), ExpiresIn=min(seconds, LONGEST_SIGNATURE)
            )

    @property
    def _client(self) -> "S3Client":
        return self._client_at(self._config.endpoint)

    def _client_at(self, endpoint: str | None) -> "S3Client":
        with self._lock:
            if endpoint not in self._clients:
                session = boto3.Session(region_name=self.region)
                # A client made without credentials would never notice them arriving.
                if session.get_credentials() is None:
                    raise Refused(
                        "there are no AWS credentials; give the daemon AWS_ACCESS_KEY_ID and "
                        "AWS_SECRET_ACCESS_KEY, a credentials file or an instance role"
                    )
                self._clients[endpoint] = session.client(
                    "s3", endpoint_url=endpoint, config=_LOOK_ALIKE if endpoint else _ANY_SERVICE
                )
            return self._clients[endpoint]


def _address(uri: str) -> dict[str, Any]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    if not uri.startswith("s3://") or not bucket:
        raise Refused(f"{uri} is not a valid address; write it like s3://bucket/key")
    return {"Bucket": bucket, "Key": key}


def _version(etag: str) -> str:
    """The ETag, because a listing has no version ids and must agree with `stat`."""
    return etag.strip('"')
