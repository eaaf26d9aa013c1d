"""A build that is made on the executor is kept, and found at its own path, on every backend."""

import os

import pytest

from tests.support.aws_batch.server import FakeBatch
from tests.support.commits import Commits
from tests.support.daemon import Daemon, executor_toml, wait_for
from tests.support.kube.fixtures import cluster, kube
from tests.support.minio import Minio
from tests.support.slurm_cluster import SlurmCluster
from tests.support.swarming.server import Swarming

__all__ = ["cluster", "kube"]

SWEEP = """
executor = "far"
source.git = "repo"
script = 'cat cost; "$SWEEPD_BUILT/bench"'
matrix.n = [1, 2]
"""
BUILD = """
steps.on = "executor"
steps.build = '''
echo building; sleep 1
cat /proc/sys/kernel/random/uuid >made
printf '#!/bin/sh\\ncat %s/made\\n' "$PWD" >"$SWEEPD_BUILT/bench"
chmod +x "$SWEEPD_BUILT/bench"
'''
"""


def logs(daemon, record):
    assert record["phase"] == "succeeded", record["reason"]
    return [daemon.item_log(record["id"], x["index"]).decode() for x in daemon.items(record["id"])]


def check_builds(daemon, keys=""):
    """Kills the daemon during the build, which two runs must then share."""
    Commits(daemon.folder).add("ten ")
    run = daemon.submit(keys + SWEEP + BUILD)

    def build_log():
        return daemon.cli("logs", run, "--step", "build", status=None).stdout

    wait_for(lambda: "building" in build_log(), "the build to begin")
    daemon.restart()
    first = logs(daemon, daemon.wait(run))
    assert [len(each) for each in first] == [len("ten \n") + 36] * 2
    assert [len(step["attempts"]) for step in daemon.get(f"/runs/{run}/steps")] == [1]
    assert {*first, *logs(daemon, daemon.run(keys + SWEEP + BUILD))} == {first[0]}
    local_build = 'steps.build = \'echo "echo here" >bench; install bench "$SWEEPD_BUILT"\''
    assert logs(daemon, daemon.run(keys + SWEEP + local_build)) == ["ten here\n"] * 2


def check_setup_is_refused(daemon, keys=""):
    daemon.write("setup.toml", f"{keys}{SWEEP}{BUILD}steps.setup = 'true'")
    assert "starts afresh" in daemon.cli("run", "setup.toml", status=2).stderr


def check_unpinned_image(daemon, keys):
    """Nothing tells whether two jobs get the same image, so no build may stand beside another."""
    text = keys + SWEEP.replace("[1, 2]", "[1]") + BUILD.replace("; sleep 1", "")
    assert logs(daemon, daemon.run(text)) != logs(daemon, daemon.run(text))
    daemon.write("repo/cost", "edited ")
    record = daemon.run(
        text + "compare.max_pairs = 2", mode="compare", base="HEAD", build="WORKTREE"
    )
    assert (record["phase"], record["answer"]) == ("failed", None)
    assert "one toolchain" in record["reason"] and "name a digest" in record["reason"]
    assert not daemon.get(f"/runs/{record['id']}/steps")


def test_slurm_keeps_a_build_in_place(tmp_path):
    with SlurmCluster() as slurm:
        config = executor_toml("far", "slurm", **slurm.config(tmp_path / "shared"))
        (tools := tmp_path / "tools").mkdir()
        path = {"PATH": f"{tools}:{os.environ['PATH']}"}
        with Daemon(tmp_path / "daemon", config, path).start() as daemon:
            check_builds(daemon)
            record = daemon.run(SWEEP + BUILD.replace("sleep 1", f"touch {tools}/bench"))
            assert "build failed" in record["reason"]
            log = daemon.cli("logs", record["id"], "--step", "build").stdout
            assert "tools/bench changed" in log
            record = daemon.run(f"{SWEEP}{BUILD}steps.setup = 'printf \"set \" >cost'")
            assert [each[:4] for each in logs(daemon, record)] == ["set "] * 2
            record = daemon.run(f"{SWEEP}{BUILD}steps.setup = 'sleep 99 &'")
            assert "setup failed" in record["reason"]
            assert "[services]" in daemon.cli("logs", record["id"], "--step", "setup").stdout
            wait_for(lambda: not slurm.leftovers(tmp_path / "shared"), "Slurm to be clean")


@pytest.mark.xdist_group("kube")
def test_kubernetes_restores_a_build_in_each_pod(kube, tmp_path):
    with Daemon(tmp_path / "daemon", kube.config_toml("far", poll_interval=0.5)).start() as daemon:
        check_builds(daemon, f'image = "{kube.image}"')
        check_setup_is_refused(daemon, f'image = "{kube.image}"')
        wait_for(lambda: not kube.leftovers(), "the cluster to be clean")


def test_aws_batch_restores_a_build_in_each_job(tmp_path):
    with (
        Minio(tmp_path / "minio") as minio,
        FakeBatch(tmp_path / "aws", minio) as aws,
        Daemon(tmp_path / "daemon", aws.config_toml("far") + minio.config()).start() as daemon,
    ):
        check_builds(daemon, f'image = "busybox@sha256:{"0" * 64}"')
        check_unpinned_image(daemon, 'image = "busybox:moving"')


def test_swarming_restores_a_build_in_each_task(tmp_path):
    with (
        Swarming(tmp_path / "farm") as farm,
        Daemon(tmp_path / "daemon", farm.config_toml("far")).start() as daemon,
    ):
        check_builds(daemon)
        check_setup_is_refused(daemon)
