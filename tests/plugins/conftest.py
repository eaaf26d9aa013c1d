import functools

import botocore.session
import pytest

from tests.support.minio import Minio

_create_loader = functools.cache(botocore.session.create_loader)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """One S3 server for all tests that neither stop it nor expect its bucket to be empty."""
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(autouse=True)
def shared_aws_models(monkeypatch):
    """Each new boto3 session would parse megabytes of the same API descriptions again."""
    monkeypatch.setattr(botocore.session, "create_loader", _create_loader)
