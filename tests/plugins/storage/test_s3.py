import uuid
from urllib.parse import parse_qs, urlsplit

import pytest

from sweepd.model.base.tables import validate
from sweepd.plugin import Refused, TryLater
from sweepd.testing.storage import ObjectStoreContract
from sweepd_plugins.storage.s3 import S3Config
from tests.support.minio import Minio


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def storage(minio):
    return minio.storage(prefix=uuid.uuid4().hex)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "file").write_text("content")
    return tmp_path / "file"


class TestS3(ObjectStoreContract):
    pass


def test_keys_lie_below_the_prefix(minio, source):
    storage = minio.storage(prefix="/team/a/")
    storage.put("x/log", source)
    assert minio.keys("team") == ["team/a/x/log"]
    assert storage.uri("x/log") == "s3://bench/team/a/x/log"


def test_folder_markers_are_not_listed(minio, storage):
    minio.client.put_object(Bucket=minio.bucket, Key="marked/", Body=b"")
    assert list(storage.objects("s3://bench/marked")) == []


def test_an_outage_is_never_a_missing_file(minio, storage, source):
    storage.put("log", source)
    minio.stop()
    try:
        for call in (
            lambda: storage.size("log"),
            lambda: storage.put("log", source),
            lambda: list(storage.read("log")),
        ):
            with pytest.raises(TryLater, match="cannot reach s3://bench/"):
                call()
    finally:
        minio.start()
    assert storage.size("log") == 7


def test_a_wrong_secret_names_the_fix(storage, source, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(Refused, match="check the daemon's AWS credentials"):
        storage.put("log", source)
    with pytest.raises(Refused, match="s3:ListBucket"):
        storage.size("log")


def test_a_missing_bucket_names_the_fix(minio, source):
    with pytest.raises(Refused, match="create the bucket"):
        minio.storage(bucket="absent").put("log", source)


@pytest.mark.parametrize("uri", ["bench/key", "s3://", "s3://bench", "s3://a b/key"])
def test_a_bad_address(storage, uri):
    with pytest.raises(Refused, match="write it like s3://bucket/key"):
        storage.stat(uri)


def test_signatures_are_for_the_jobs_address_and_last_a_week_at_most(minio):
    storage = minio.storage(job_endpoint="http://127.0.0.2:9000")
    url = urlsplit(storage.presign("GET", "s3://bench/key", 10**7))
    assert (url.netloc, url.path) == ("127.0.0.2:9000", "/bench/key")
    assert parse_qs(url.query)["X-Amz-Expires"] == ["604800"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("bucket", "s3://bench"),
        ("endpoint", "minio:9000"),
        ("endpoint", "http://minio:port"),
        ("prefix", "a/../b"),
        ("region", "eu west"),
    ],
)
def test_bad_config_names_the_key(key, value):
    with pytest.raises(Refused, match=f"config.toml: storage.{key}: "):
        validate(S3Config, {"bucket": "bench", key: value}, "config.toml", ["storage"])
