"""One sweep file gives the same results, logs and outputs on every executor."""

import json

import pytest

from tests.support.aws_batch.server import FakeBatch
from tests.support.daemon import Daemon, executor_toml, wait_for
from tests.support.kube.fixtures import cluster, kube, own_cluster
from tests.support.minio import Minio
from tests.support.relay import check_relay, check_rungs
from tests.support.slurm_cluster import SlurmCluster
from tests.support.ssh_host import SshHost, config_for
from tests.support.swarming.server import Swarming

__all__ = ["cluster", "kube", "own_cluster"]

pytestmark = pytest.mark.xdist_group("kube")

EXECUTORS = ["local", "lab", "hpc", "cluster", "aws", "farm"]
WORDS = [
    "Q3 team's $5 (v2)",
    "deep/" * 40 + "a",
    "deep/" * 40 + "b",
    '-n "é" `id` $(HOME) ${ISOLATED_OUTDIR} Ref::x \\ *\n\tend ',
    "007",
]
INPUT_NAME = "data/it's a $file.bin"
INPUT = bytes(range(256)) * 4
SWEEP = r"""
script = '''
printf '[%s] [%s] [%s]\r\n' "$word" "$level" "$CFLAGS"
echo "item $SWEEPD_INDEX of $SWEEPD_BUILD" | awk '{ print $2, $4 }' >&2
[ "${#BULK}" = 20000 ]
mkdir "$SWEEPD_OUT/sub folder"
cat "$file" > "$SWEEPD_OUT/sub folder/copy.bin"
printf '{"level": "%s"}' "$level" > "$SWEEPD_OUT/output.json"
[ "$word $level" != "007 3.10" ] || exit 7
(cd / && "$SWEEPD_BUILT/bin/tool")
sh tools/score.sh
'''
inputs = ["tools", "${{ file }}"]
outputs = ["sub folder/*.bin"]
env.CFLAGS = "-O2 -g ${{ level }}"
items_per_job = 4
parallelism = 2
cache = true
steps.build = 'mkdir "$SWEEPD_BUILT/bin"; install tools/nothing "$SWEEPD_BUILT/bin/tool"'
steps.before = "echo before"
steps.after = "echo after"
candidates.level = [3.10, 16777216]
metrics.score = { regex = 'score: (\S+ ms)', better = "lower" }
"""


@pytest.fixture
def daemon(kube, tmp_path):
    with (
        Minio(tmp_path / "minio") as minio,
        FakeBatch(tmp_path / "aws", minio) as aws,
        Swarming(tmp_path / "farm") as farm,
        SshHost(tmp_path / "one", "one") as one,
        SshHost(tmp_path / "two", "two") as two,
        SlurmCluster() as slurm,
    ):
        tables = [
            executor_toml("lab", "ssh", **config_for(tmp_path, one, two)),
            executor_toml("hpc", "slurm", **slurm.config(tmp_path / "shared")),
            kube.config_toml("cluster", poll_interval=0.5),
            aws.config_toml("aws"),
            farm.config_toml("farm"),
            minio.config(),
        ]
        with Daemon(tmp_path / "daemon", "".join(tables)).start() as daemon:
            yield daemon
            wait_for(lambda: not kube.leftovers(), "the cluster to be clean")
            wait_for(lambda: not one.leftovers() + two.leftovers(), "the hosts to be clean")
            wait_for(lambda: not slurm.leftovers(tmp_path / "shared"), "Slurm to be clean")


def expected_item(index, word, level):
    fails = (word, level) == ("007", "3.10")
    score = "" if fails else f"score: {len(level)}000 ms\n"
    log = f"before\n[{word}] [{level}] [-O2 -g {level}]\r\n{index} v1\n{score}after\n"
    return {
        "attempts": [("failed", 7) if fails else ("succeeded", 0)],
        "score": [] if fails else [len(level)],
        "log": log.encode(),
        "files": {"sub folder/copy.bin": INPUT, "output.json": b'{"level": "%s"}' % level.encode()},
    }


def seen_items(daemon, run):
    # Inside the sweep's folder they would be new sources, and the build would be made again.
    outputs = daemon.folder.parent / f"outputs/{run}"
    daemon.cli("outputs", run, outputs)
    for item in daemon.items(run):
        folder = outputs / str(item["index"])
        files = (path for path in folder.rglob("*") if path.is_file())
        yield {
            "attempts": [(each["outcome"], each["exit_code"]) for each in item["attempts"]],
            "score": [each["value"] for each in item["metrics"] if each["name"] == "score"],
            "log": daemon.item_log(run, item["index"]),
            "files": {str(path.relative_to(folder)): path.read_bytes() for path in files},
        }


def test_one_sweep_file_gives_the_same_on_every_executor(daemon, kube):
    def run(executor):
        flags = ["--executor", executor, "--build", "v1"]
        return daemon.json("run", "sweep.toml", *flags, status=1)

    particulars = {
        "name": "Längé name_" * 9,
        "image": kube.image,
        "vars.file": INPUT_NAME,
        "env.BULK": "x" * 20_000,
        "matrix.word": WORDS,
    }
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in particulars.items())
    daemon.write("sweep.toml", SWEEP + "".join(lines))
    daemon.write("tools/nothing", "#!/bin/sh\n")
    daemon.write("tools/score.sh", 'echo "score: ${#level}000 ms"')
    daemon.write(INPUT_NAME, "").write_bytes(INPUT)
    points = [(word, level) for word in WORDS for level in ("3.10", "16777216")]
    expected = [expected_item(index, *point) for index, point in enumerate(points)]

    for executor in EXECUTORS:
        record = run(executor)
        assert (record["executor"], record["counts"]["cached"]) == (executor, 0)
        assert list(seen_items(daemon, record["id"])) == expected, executor
        outputs = [item["output"] for item in daemon.items(record["id"])]
        assert outputs[:2] == [{"level": "3.10"}, {"level": "16777216"}], executor
        workloads = daemon.get(f"/runs/{record['id']}/results")["workloads"]
        ranked = {
            workload["params"]["word"]: [(c["rank"], c["median"]) for c in workload["candidates"]]
            for workload in workloads
        }
        assert ranked == {
            **{word: [(1, 4), (2, 8)] for word in WORDS},
            "007": [(None, None), (1, 8)],
        }, executor
        # AWS Batch cannot pin a tag outside ECR, so it must reuse nothing.
        reusable = executor != "aws" or "@sha256:" in kube.image
        assert any("digest" in line for line in record["warnings"]) != reusable, executor
        # The item that failed runs again, and so does its rival.
        assert run(executor)["counts"]["cached"] == (len(points) - 2 if reusable else 0), executor


def test_a_pipeline_hands_its_files_on_through_slurm_and_kubernetes(own_cluster, kube, tmp_path):
    with Minio(tmp_path / "minio") as minio, SlurmCluster() as slurm:
        # Large files go through the object store, which pods reach at another address.
        address = own_cluster.expose(int(minio.address.rpartition(":")[2]))
        tables = [
            executor_toml("hpc", "slurm", **slurm.config(tmp_path / "shared")),
            kube.config_toml("cluster", poll_interval=0.5),
            minio.config(job_endpoint=f"http://{address}"),
        ]
        with Daemon(tmp_path / "daemon", "".join(tables)).start() as daemon:
            check_relay(daemon, ["hpc", "cluster"], kube.image)
            check_rungs(daemon, ["hpc", "cluster"], kube.image)
            wait_for(lambda: not kube.leftovers(), "the cluster to be clean")
            wait_for(lambda: not slurm.leftovers(tmp_path / "shared"), "Slurm to be clean")


def test_the_doctor_passes_every_remote_executor(daemon, kube):
    assert "--image" in daemon.cli("doctor", "cluster", status=1).stdout
    for executor in EXECUTORS[1:]:
        checks = daemon.json("doctor", executor, "--image", kube.image)["checks"]
        passed = {check["name"].split()[0] for check in checks if check["status"] == "ok"}
        assert passed >= {"job", "logs", "inputs", "outputs", "storage", "clean-up"}, checks
