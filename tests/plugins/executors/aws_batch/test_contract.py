"""Runs on the stand-in, or on the real queue in the config file named by $SWEEPD_TEST_AWS_BATCH."""

import os
import tomllib
from pathlib import Path

import pytest

from sweepd.testing import ExecutorContract
from sweepd_plugins.executors.aws_batch import BatchConfig, BatchSettings
from sweepd_plugins.executors.aws_batch.executor import BatchExecutor
from sweepd_plugins.storage.s3 import S3Config
from sweepd_plugins.storage.s3.storage import S3Storage

REAL = os.environ.get("SWEEPD_TEST_AWS_BATCH")


class OnStandIn:
    @pytest.fixture
    def storage(self, minio):
        return minio.storage()

    @pytest.fixture
    def secret(self, aws):
        return aws.secret

    @pytest.fixture
    def make_executor(self, aws):
        aws.throttle = 0.1
        return lambda context: BatchExecutor(aws.config(), context)

    @pytest.fixture
    def shape_defaults(self, aws):
        return {"settings": BatchSettings(), "image": aws.image}


class OnRealQueue:
    @pytest.fixture
    def tables(self, monkeypatch):
        # The suite's dummy keys would come before the user's profile in the credential chain.
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        return tomllib.loads(Path(REAL).read_text())

    @pytest.fixture
    def storage(self, tables):
        return S3Storage(S3Config(**tables["storage"]))

    @pytest.fixture
    def make_executor(self, tables):
        return lambda context: BatchExecutor(BatchConfig(**tables["executor"]), context)

    @pytest.fixture
    def shape_defaults(self, tables):
        return {"settings": BatchSettings(), "image": tables["image"]}


class TestAwsBatch(OnRealQueue if REAL else OnStandIn, ExecutorContract):
    pass
