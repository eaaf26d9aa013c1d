"""Calls S3, and sorts its errors into those that waiting can fix and those that it cannot."""

import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError
from urllib3.exceptions import HTTPError

from sweepd.plugin import NotFound, ObjectInfo, ObjectStore, Refused, TryLater
from sweepd_plugins.aws_clients import Clients
from sweepd_plugins.storage.s3 import S3Config

_MISSING = {"404", "NoSuchKey", "NoSuchVersion"}
_CHANGED = {"412", "PreconditionFailed"}
_PASSING = {
    "ExpiredToken",
    "TokenRefreshRequired",
    "RequestTimeout",
    "RequestTimeTooSkewed",
    "OperationAborted",
}
_CREDENTIALS = "check the daemon's AWS credentials"
_PERMISSIONS = f"{_CREDENTIALS}, which need s3:ListBucket and s3:GetObject, PutObject, DeleteObject"
_FIXES = {
    "403": _PERMISSIONS,
    "AccessDenied": _PERMISSIONS,
    "InvalidAccessKeyId": _CREDENTIALS,
    "SignatureDoesNotMatch": _CREDENTIALS,
    "NoSuchBucket": "create the bucket, or correct its name",
}


def code_of(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


@contextmanager
def translated(uri: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        raise _answered(uri, error) from None
    except ParamValidationError:
        raise Refused(f"{uri} is not a valid address; write it like s3://bucket/key") from None
    except (BotoCoreError, Boto3Error, HTTPError) as error:
        # The transfer manager wraps the service's answer in an error of its own.
        if isinstance(error.__context__, ClientError):
            raise _answered(uri, error.__context__) from None
        raise TryLater(f"cannot reach {uri}: {error}") from None


def _answered(uri: str, error: ClientError) -> Exception:
    code = code_of(error)
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    if code in _MISSING:
        return NotFound(f"{uri} does not exist")
    if code in _CHANGED:
        return NotFound(f"{uri} has changed since it was looked up")
    text = f"{uri}: {error.response.get('Error', {}).get('Message', '').rstrip('.')} ({code})"
    if status >= 500 or status in (408, 429) or code in _PASSING:
        return TryLater(text)
    return Refused(f"{text}; {_FIXES[code]}" if code in _FIXES else text)


if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

CHUNK = 2**20
MAX_SIGNATURE = 7 * 86400
_REGION_HEADER = "x-amz-bucket-region"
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
# Or boto3 signs for the global address, which redirects for a new bucket and fails in new regions.
_REGIONAL = _ANY_SERVICE.merge(
    Config(s3={"addressing_style": "virtual", "us_east_1_regional_endpoint": "regional"})
)


class S3Storage(ObjectStore):
    def __init__(self, config: S3Config) -> None:
        self.region = config.region
        self.job_endpoint = config.job_endpoint or config.endpoint
        self._config = config
        self._clients: Clients[S3Client] = Clients(_connect)
        self._regions: dict[str, str | None] = {}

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
        self.remove(self.uri(key))

    def remove(self, uri: str) -> None:
        # Google Cloud Storage takes deleting what is absent for an error.
        with suppress(NotFound), translated(uri):
            self._client.delete_object(**_address(uri))

    def stat(self, uri: str) -> ObjectInfo | None:
        try:
            with translated(uri):
                head = self._head(uri)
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
            address = _address(uri)
            return self._signer(address["Bucket"]).generate_presigned_url(
                operation, address, ExpiresIn=min(seconds, MAX_SIGNATURE)
            )

    def _head(self, uri: str) -> Mapping[str, Any]:
        try:
            return self._client.head_object(**_address(uri))
        except ClientError as error:
            if code_of(error) != "400":
                raise
        # An answer to HEAD has no body, so only a GET tells expired keys from a bad request.
        reply = self._client.get_object(**_address(uri))
        reply["Body"].close()
        return reply

    @property
    def _client(self) -> "S3Client":
        return self._clients.get(self._config.endpoint, self.region)

    def _signer(self, bucket: str) -> "S3Client":
        # A job follows no redirect, so its URLs must be for the bucket's own region.
        if self.job_endpoint or ".amazonaws." not in self._client.meta.endpoint_url:
            return self._clients.get(self.job_endpoint, self.region)
        if bucket not in self._regions:
            self._regions[bucket] = self._region_of(bucket)
        return self._clients.get(None, self._regions[bucket] or self.region, _REGIONAL)

    def _region_of(self, bucket: str) -> str | None:
        # S3 names it even when it refuses the request.
        try:
            headers = self._client.head_bucket(Bucket=bucket)["ResponseMetadata"]["HTTPHeaders"]
        except ClientError as error:
            headers = error.response["ResponseMetadata"]["HTTPHeaders"]
            if _REGION_HEADER not in headers and code_of(error) != "403":
                self._client.list_objects_v2(Bucket=bucket, MaxKeys=1)  # fails with the reason
        return headers.get(_REGION_HEADER)


def _connect(endpoint: str | None, region: str | None, config: Config = _ANY_SERVICE) -> "S3Client":
    session = boto3.Session(region_name=region)
    # A client made without credentials would never notice them arriving.
    if session.get_credentials() is None:
        raise Refused(
            "there are no AWS credentials; give the daemon AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, a credentials file or an instance role"
        )
    return session.client("s3", endpoint_url=endpoint, config=_LOOK_ALIKE if endpoint else config)


def _address(uri: str) -> dict[str, Any]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    if not uri.startswith("s3://") or not bucket:
        raise Refused(f"{uri} is not a valid address; write it like s3://bucket/key")
    return {"Bucket": bucket, "Key": key}


def _version(etag: str) -> str:
    """Use the ETag as the version: listings have no version ids, and must agree with `stat`."""
    return etag.strip('"')
