"""Where AWS and Google answer otherwise than MinIO. boto3 is real, but sends nothing."""

import io
import re
from urllib.parse import parse_qs, urlsplit

import pytest
from botocore.awsrequest import AWSResponse
from botocore.httpsession import URLLib3Session
from urllib3 import HTTPResponse

from sweepd.plugin import TryLater
from sweepd_plugins.executors.aws_batch import BatchConfig
from sweepd_plugins.executors.aws_batch.api import Aws
from sweepd_plugins.storage.s3 import S3Config
from sweepd_plugins.storage.s3.storage import S3Storage

REGIONS = {"near": "eu-west-1", "far": "ap-east-1", "old": "us-east-1", "dot.ted": "eu-north-1"}


def answer(request):
    """The status, the headers, and the body or an error's code."""
    key, region, service = re.search(
        r"Credential=(\w+)/\d+/([\w-]+)/(\w+)", request.headers["Authorization"].decode()
    ).groups()
    if service == "batch":
        expired = 403, {"x-amzn-errortype": "ExpiredTokenException"}, "{}"
        return expired if key == "expired" else (200, {}, '{"jobs": []}')
    if key == "expired":
        return 400, {}, "ExpiredToken"
    home = next(home for bucket, home in REGIONS.items() if f"/{bucket}" in request.url)
    headers = {"x-amz-bucket-region": home}
    if region != home:
        return 301, headers, "PermanentRedirect"
    if request.method == "DELETE":
        return 404, {}, "NoSuchKey"  # as on Google Cloud Storage
    return 200, headers | {"ETag": '"1"', "Content-Length": "0"}, ""


@pytest.fixture
def storage(monkeypatch):
    def send(session, request):
        status, headers, body = answer(request)
        body = f"<Error><Code>{body}</Code></Error>" if body.isalpha() else body
        content = io.BytesIO(b"" if request.method == "HEAD" else body.encode())
        raw = HTTPResponse(content, preload_content=False)
        return AWSResponse(request.url, status, headers, raw)

    monkeypatch.setattr(URLLib3Session, "send", send)
    return S3Storage(S3Config(bucket="near", region="eu-west-1"))


@pytest.mark.parametrize("bucket", REGIONS)
def test_a_url_is_for_its_buckets_own_region(storage, bucket):
    url = urlsplit(storage.presign("PUT", f"s3://{bucket}/key", 60))
    own_host = "" if "." in bucket else f"{bucket}."
    assert url.netloc == f"{own_host}s3.{REGIONS[bucket]}.amazonaws.com"
    assert parse_qs(url.query)["X-Amz-Credential"][0].split("/")[2] == REGIONS[bucket]


def test_deleting_what_is_absent_is_no_error(storage):
    assert storage.delete("absent") is None


def test_expired_keys_are_waited_out_and_renewed_ones_are_read(storage, tmp_path, monkeypatch):
    def write(key):
        file.write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key=dummy\n")

    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file := tmp_path / "credentials"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    batch = Aws(BatchConfig(queue="bench"))
    calls = [
        lambda: storage.size("key"),
        lambda: storage.presign("GET", "s3://near/key", 60),
        lambda: batch.describe(["id"]),
    ]
    write("expired")
    for _ in ("as it was", "half rewritten"):
        for call in calls:
            with pytest.raises(TryLater, match="ExpiredToken"):
                call()
        file.write_text("[defa")
    write("new")
    size, url, jobs = (call() for call in calls)
    assert (size, "Credential=new" in url, jobs) == (0, True, {})
