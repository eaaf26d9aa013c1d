"""Faults that users of neighbouring tools met, where the right behaviour spans several parts."""

import csv
import io

import pytest

from tests.support.aws_batch.server import FakeBatch
from tests.support.daemon import Daemon, wait_for
from tests.support.minio import Minio


@pytest.fixture
def aws_daemon(tmp_path):
    """A daemon, the AWS Batch stand-in, and the lines that send a sweep there."""
    with (
        Minio(tmp_path / "minio") as minio,
        FakeBatch(tmp_path / "aws", minio) as aws,
        Daemon(tmp_path / "daemon", aws.config_toml("aws") + minio.config()).start() as daemon,
    ):
        yield daemon, aws, f'executor = "aws"\nimage = "{aws.image}"\n'


def jobs(aws):
    return [leaf for job in aws.submitted for leaf in job.children or [job]]


def outcomes(daemon, run):
    return [[attempt["outcome"] for attempt in item["attempts"]] for item in daemon.items(run)]


def csv_rows(daemon, run):
    return list(csv.DictReader(io.StringIO(daemon.cli("results", run, "--format", "csv").stdout)))


def test_items_that_share_jobs_keep_their_own_status_log_and_cache_entry(aws_daemon):
    daemon, aws, on_aws = aws_daemon
    sweep = """
        script = 'cat "files/$n"; ! grep -q corrupt "files/$n"'
        inputs = ["files/${{ n }}"]
        items_per_job = 4
        cache = true
        matrix.n.range = [0, 11]
    """
    contents = ["corrupt" if n == 5 else f"file {n}" for n in range(12)]
    for n, text in enumerate(contents):
        daemon.write(f"files/{n}", text)
    run = daemon.run(on_aws + sweep)["id"]
    assert len(jobs(aws)) == 3
    assert outcomes(daemon, run) == [["failed" if n == 5 else "succeeded"] for n in range(12)]
    assert [daemon.item_log(run, n).decode() for n in range(12)] == contents

    daemon.write("files/5", "fixed")
    again = daemon.run(on_aws + sweep)
    assert (again["phase"], again["counts"]["cached"], len(jobs(aws))) == ("succeeded", 11, 4)
    assert daemon.item_log(again["id"], 5) == b"fixed"


def test_a_compared_pair_shares_one_remote_job_in_either_order(aws_daemon):
    daemon, aws, on_aws = aws_daemon
    sweep = """
        script = 'date +%s%N; echo "v=$SWEEPD_BUILD"'
        metrics.v = { regex = 'v=(\\d+)', better = "lower" }
    """
    run = daemon.run(on_aws + sweep, mode="compare", base="100", build="150", seed=1)
    pairs = {}
    for item in sorted(
        daemon.items(run["id"]), key=lambda i: daemon.item_log(run["id"], i["index"])
    ):
        pairs.setdefault(item["attempts"][0]["external_id"], []).append(item["build"])
    assert (run["answer"]["verdict"], len(pairs)) == ("worse", len(jobs(aws)))
    assert {tuple(builds) for builds in pairs.values()} == {("100", "150"), ("150", "100")}


def test_only_the_machines_failures_are_retried_unasked_and_their_success_is_cached(aws_daemon):
    daemon, aws, on_aws = aws_daemon
    reclaim = {"dies_at": " start "}
    pull = {"fails": {"statusReason": "Task failed to start", "reason": "CannotPullContainerError"}}
    no_memory = reclaim | {"ending": {"statusReason": "exited", "reason": "OutOfMemoryError"}}
    fates = {0: reclaim, 1: pull, 2: no_memory}
    aws.fleet.fate = lambda job: fates.get(job.index) if job.parent is aws.submitted[0] else None
    sweep = """
        script = '''
        # Those that the stand-in is to kill wait for it.
        case "$SWEEPD_RUN $SWEEPD_ATTEMPT $n" in "1 0 "[02]) sleep 600 ;; esac
        [ $n != 3 ]
        '''
        cache = true
        matrix.n = [0, 1, 2, 3]
    """
    assert outcomes(daemon, daemon.run(on_aws + sweep)["id"]) == [
        ["infra_failed", "succeeded"],
        ["infra_failed", "succeeded"],
        ["out_of_memory"],
        ["failed"],
    ]
    again = daemon.items(daemon.run(on_aws + sweep)["id"])
    assert [item["cached"] for item in again] == [True, True, False, False]


def test_a_run_is_cancelling_over_a_restart_until_the_backend_confirms(aws_daemon):
    def statuses():
        return [job.status for job in jobs(aws)]

    daemon, aws, on_aws = aws_daemon
    aws.fleet.fate = lambda job: {"stuck": ""} if job.index == 2 else None
    sweep = """
        script = '[ $n = 0 ] || sleep 600'
        cache = true
        retry.failed = 5
        matrix.n = [0, 1, 2]
    """
    run = daemon.submit(on_aws + sweep)
    wait_for(lambda: daemon.get(f"/runs/{run}")["counts"]["succeeded"])
    wait_for(lambda: statuses() == ["SUCCEEDED", "RUNNING", "RUNNABLE"])

    aws.fail_next["TerminateJob"] = refusals = ["500"] * 1000
    daemon.post(f"/runs/{run}/cancel")
    daemon.restart()
    left = len(refusals)
    wait_for(lambda: len(refusals) < left, "the new daemon to try too")
    record = daemon.get(f"/runs/{run}")
    assert record["phase"] == "running"
    assert record["reason"].startswith("cancelling")

    aws.fail_next["TerminateJob"] = []
    assert daemon.wait(run)["phase"] == "cancelled"
    assert statuses() == ["SUCCEEDED", "FAILED", "FAILED"]
    assert [item["phase"] for item in daemon.items(run)] == ["succeeded", "cancelled", "cancelled"]
    planned = daemon.json("plan", "sweep.toml")["items"]
    assert [item["cached"] for item in planned] == [True, False, False]


def test_a_timeout_still_cleans_up_and_frees_its_lock(daemon):
    stuck = daemon.run("""
        command = ["sleep", "600"]
        timeout = 2
        locks = ["rig"]
        steps = { after = "touch after", teardown = "mv after teardown" }
    """)
    assert outcomes(daemon, stuck["id"]) == [["timed_out"]]
    assert (daemon.folder / "teardown").exists()
    assert daemon.run("command = ['true']\nlocks = ['rig']")["phase"] == "succeeded"


def test_a_metric_on_the_first_line_outlives_a_flood_of_chatter(daemon):
    size = 50_000_000
    run = daemon.run(f"""
        script = 'echo score=42; head -c {size} < <(yes "nothing of interest to anyone")'
        metrics.score.regex = 'score=(\\S+)'
    """)["id"]
    assert daemon.get(f"/runs/{run}/results")["workloads"][0]["candidates"][0]["median"] == 42
    log = daemon.item_log(run)
    assert (log[:9], len(log)) == (b"score=42\n", 9 + size)


def test_an_echoed_secret_is_in_nothing_that_a_command_prints_or_writes(tmp_path):
    with Daemon(tmp_path, f"executors.local.secrets.db.file = '{tmp_path}/db'") as daemon:
        daemon.write("db", "hunter2")
        # The second item's figure is the secret, so that a complaint about it would quote it.
        daemon.start().run(r"""
            script = 'echo "password $PW"; [ $n = 1 ] && echo score=1 || echo "score=$PW"'
            secrets.PW = "db"
            cache = true
            matrix.n = [1, 2]
            metrics.score.regex = 'score=(\S+)'
        """)
        daemon.cli("report", 1, "report.html")
        seen = [
            (tmp_path / "report.html").read_text(),
            daemon.cli("plan", "sweep.toml", "--json").stdout,
            daemon.cli("results", 1, "--format", "csv", status=None).stdout,
            daemon.http.get("http://localhost/metrics").text,
            *(str(daemon.get(f"/runs/1{part}")) for part in ("", "/items", "/events", "/results")),
        ]
        assert "score=***" in seen[0]
        assert [text for text in seen if not text or "hunter2" in text] == []


def test_a_broken_benchmark_that_exits_0_is_not_ranked_cached_or_kept_in_history(daemon):
    sweep = r"""
        script = 'echo "$says"'
        cache = true
        min_successes = 1
        candidates.says = ["latency=9 ms", "latency=-1 ms", "no reply"]
        metrics.latency = { regex = 'latency=(\S+ ms)', unit = "ms", min = 0 }
    """
    run = daemon.run(sweep, build="v1")["id"]
    assert outcomes(daemon, run) == [["succeeded"], ["invalid"], ["invalid"]]
    (workload,) = daemon.get(f"/runs/{run}/results")["workloads"]
    assert (workload["best"], workload["tied"]) == ({"says": "latency=9 ms"}, [])
    series = daemon.get("/sweeps/sweep/history")["series"]
    assert {each["params"]["says"] for each in series} == {"latency=9 ms"}
    unranked = sweep.replace("candidates.", "matrix.")
    assert daemon.run(unranked, build="v1")["counts"]["cached"] == 1


@pytest.mark.parametrize("search", ["candidates", "tune.space"])
def test_ranking_tuning_and_export_all_take_the_picked_occurrence(daemon, search):
    for pick, winner, value in ("last", "900 1500 1100", 1100), ("first", "1000 1000", 1000):
        run = daemon.run(rf"""
            script = 'printf "rate=%s\n" $rates'
            {search}.rates = ["900 1500 1100", "1000 1000"]
            metrics.rate = {{ regex = 'rate=(\S+)', better = "higher", pick = "{pick}" }}
        """)["id"]
        assert daemon.get(f"/runs/{run}/results")["workloads"][0]["best"] == {"rates": winner}
        (best,) = (row for row in csv_rows(daemon, run) if row["rank"] == "1")
        assert (best["rates"], float(best["median"])) == (winner, value)
