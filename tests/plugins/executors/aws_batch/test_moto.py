"""A second opinion on our requests. moto never runs a command, so no result comes back."""

import sys

import boto3
import httpx
import pytest

from tests.support.servers import Server


class Moto(Server):
    ready_path = "/moto-api/data.json"

    def command(self):
        host, port = self.address.split(":")
        return [sys.executable, "-m", "moto.server", "-H", host, "-p", port]


@pytest.fixture
def moto(tmp_path):
    with Moto(tmp_path / "moto") as server:
        settings = {"batch": {"use_docker": False}}
        httpx.post(f"{server.url}/moto-api/config", json=settings, trust_env=False, timeout=60)
        yield server


def make_queue(url):
    session = boto3.Session()
    role = session.client("iam", endpoint_url=url).create_role(
        RoleName="batch", AssumeRolePolicyDocument="{}"
    )
    batch = session.client("batch", endpoint_url=url)
    environment = batch.create_compute_environment(
        computeEnvironmentName="machines", type="UNMANAGED", serviceRole=role["Role"]["Arn"]
    )
    order = [{"order": 1, "computeEnvironment": environment["computeEnvironmentArn"]}]
    batch.create_job_queue(
        jobQueueName="bench", state="ENABLED", priority=1, computeEnvironmentOrder=order
    )
    return batch


def test_moto_accepts_our_requests(moto, drive):
    batch = make_queue(moto.url)
    for platform, size in [("ec2", 1), ("fargate", 3)]:
        driver = drive(endpoint=moto.url, platform=platform)
        launch = driver.prepare(*[[{"argv": ["true"]}]] * size, timeout=5, secrets={"KEY": "db"})
        launch.submit()
        job_id, launch.handle = launch.handle["job_id"], launch.prepared
        launch.submit()
        assert launch.handle["job_id"] == job_id
        results = launch.finish()
        assert all(result.external_id.startswith(job_id) for result in results)
        assert [result.outcome for result in results] == ["lost"] * size
        launch.release()
    assert len(batch.describe_job_definitions()["jobDefinitions"]) == 2
