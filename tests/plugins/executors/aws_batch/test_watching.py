import fnmatch
import shutil

import pytest

from sweepd.plugin import Input, TryLater
from sweepd.plugin._launcher import payload
from sweepd.testing.executor_driver import eventually, log_of
from sweepd_plugins.executors.aws_batch import BatchSettings
from tests.support.aws_batch.jobs import SPOT
from tests.support.aws_batch.server import allowed_by
from tests.support.launcher import busybox_folder
from tests.support.needs import need_program
from tests.support.s3_regions import Elsewhere

HELLO = {"argv": ["echo", "hello"]}
ENDLESS = {"argv": ["sh", "-c", "echo started; exec sleep 600"]}
NOT_STARTED = "Task failed to start"
EXITED = "Essential container in task exited"
ENDINGS = [
    (SPOT, "infra_failed", "reclaimed"),
    ({"statusReason": "Your Spot Task was interrupted."}, "infra_failed", "reclaimed"),
    ({"statusReason": "Job attempt duration exceeded timeout"}, "timed_out", "time limit"),
    (
        {
            "statusReason": EXITED,
            "reason": "OutOfMemoryError: Container killed due to memory usage",
        },
        "out_of_memory",
        "raise resources.memory",
    ),
    ({"statusReason": EXITED, "exitCode": 137}, "infra_failed", "status 137"),
    (
        {"statusReason": NOT_STARTED, "reason": "CannotPullContainerError: context canceled"},
        "infra_failed",
        "could not be pulled",
    ),
    (
        {"statusReason": "CannotPullContainerError: manifest for tools:v9 not found"},
        "rejected",
        "tools:v9",
    ),
    ({"statusReason": NOT_STARTED, "reason": "DockerTimeoutError"}, "infra_failed", "DockerTime"),
    ({"statusReason": "MISCONFIGURATION:JOB_RESOURCE_REQUIREMENT"}, "expired", "JOB_RESOURCE"),
    (
        {"statusReason": "Canceled by JobStateTimeLimit action due to reason: CAPACITY:X"},
        "expired",
        "CAPACITY:X",
    ),
    ({"statusReason": "stopped in the console"}, "infra_failed", "stopped in the console"),
]


def test_each_ending_has_its_outcome_and_reason(aws, drive):
    aws.fleet.fate = lambda job: {"fails": ENDINGS[job.index][0]}
    results = drive().run(*[[HELLO]] * len(ENDINGS))
    for result, (_, outcome, words) in zip(results, ENDINGS, strict=True):
        assert (result.outcome, words in result.reason) == (outcome, True), result.reason


def test_a_reclaimed_job_is_read_from_cloudwatch_even_if_that_lags(aws, drive):
    aws.log_delay = 0.5
    launch = drive(lost_after=3).prepare([HELLO, ENDLESS, HELLO])
    aws.fleet.fate = lambda job: {"dies_at": "c3RhcnRlZAo="}  # "started" as it travels
    launch.submit()
    done, cut_short, waiting = launch.finish()
    assert (done.outcome, log_of(done)) == ("succeeded", b"hello\n")
    assert (cut_short.outcome, cut_short.log_incomplete) == ("infra_failed", True)
    assert log_of(cut_short).startswith(b"started\n")
    assert waiting.state == "skipped"


def test_only_jobs_that_died_need_cloudwatch(aws, drive):
    aws.denied.add("GetLogEvents")
    aws.fleet.fate = lambda job: job.index and {"dies_at": " start "}
    healthy, reclaimed = drive().run([HELLO], [ENDLESS])
    assert (log_of(healthy), reclaimed.outcome) == (b"hello\n", "infra_failed")


def test_a_stuck_job_stays_queued_with_batchs_reason_until_it_runs_or_is_cancelled(aws, drive):
    aws.fleet.fate = lambda job: {"stuck": "CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY"}
    launch = drive().prepare([HELLO, HELLO], [HELLO])
    launch.submit()
    launch.poll_until(
        lambda: ["CAPACITY" in x.reason for x in launch.latest.values()] == [True] * 2
    )
    assert {at: x.state for at, x in launch.latest.items()} == {0: "queued", 2: "queued"}
    launch.cancel([0])
    launch.poll_until(lambda: launch.pending == {2})
    aws.fleet.fate = lambda job: None
    aws.fleet.enqueue(aws.submitted[0])
    assert [x.outcome for x in launch.finish()] == ["cancelled", "cancelled", "succeeded"]


@pytest.mark.parametrize("parent_too", [False, True])
def test_a_forgotten_job_is_lost_unless_its_result_is_in_s3(aws, drive, parent_too):
    aws.fleet.fate = lambda job: job.index and {"stuck": ""}
    launch = drive().prepare([HELLO], [HELLO])
    launch.submit()
    parent = aws.submitted[0]
    eventually(lambda: parent.children[0].status == "SUCCEEDED", bool)
    for job in parent.children + [parent] * parent_too:
        job.visible = False
    launch.poll()
    assert launch.pending == {0, 1}
    assert [x.outcome for x in launch.finish()] == ["succeeded", "lost"]
    parent.visible = True
    launch.release()
    assert parent.status == "FAILED"


def test_being_unable_to_ask_ends_nothing(aws, drive):
    launch = drive(lost_after=0).prepare([HELLO])
    launch.submit()
    aws.fail_next["DescribeJobs"] = ["500", "drop-reply"] * 2
    for attempt in range(6):
        aws.denied = {"DescribeJobs"} if attempt >= 4 else set()
        with pytest.raises(TryLater):
            launch.poll()
    aws.denied.clear()
    assert launch.finish()[0].outcome == "succeeded"


def test_the_largest_array_is_polled_in_few_calls_and_cancelled_in_one(aws, drive):
    aws.fleet.fate = lambda job: None if job.index in (0, 9999) else {"stuck": ""}
    tasks = [[{"argv": ["echo", str(number)]}] for number in range(10_000)]
    launch = drive(lost_after=0).prepare(*tasks)
    launch.submit()
    parent = aws.submitted[0]
    eventually(lambda: {parent.children[at].status for at in (0, -1)} == {"SUCCEEDED"}, bool)
    aws.unlisted = {f"{parent.id}:5"}
    for _ in range(3):
        aws.calls.clear()
        launch.poll()
    assert aws.calls.total() <= 30
    assert [log_of(launch.latest[at]) for at in (0, 9999)] == [b"0\n", b"9999\n"]
    assert [x.state for x in launch.latest.values()].count("queued") == 9998
    launch.cancel(range(1, 9999))
    launch.poll()
    assert (aws.calls["TerminateJob"], parent.status) == (1, "FAILED")
    assert len(str(launch.handle)) < 3000


def image_with(aws, folder, *programs):
    aws.path = str(busybox_folder(folder))
    for program in programs:
        # A version manager's shim would not work in a job's bare environment.
        path = program if program == "newest-curl" else f"/usr/bin/{program}"
        (folder / program.removeprefix("newest-")).symlink_to(need_program(path))


def test_an_image_that_cannot_reach_s3_is_told_what_it_lacks(aws, drive, tmp_path):
    image_with(aws, tmp_path / "bin")
    [result] = drive().run([HELLO])
    assert (result.outcome, "needs curl" in result.reason) == ("rejected", True)
    shutil.rmtree(aws.path)
    [result] = drive().run([HELLO])
    assert (result.outcome, "needs `sh`" in result.reason) == ("rejected", True)


def test_a_role_that_cannot_read_the_manifest_is_named(aws, drive):
    aws.grant["SecretAccessKey"] = "wrong"
    [result] = drive().run([HELLO])
    assert (result.outcome, "Check job_role" in result.reason) == ("infra_failed", True)
    assert b"403" in log_of(result)


@pytest.mark.parametrize("program", ["curl", "newest-curl", "aws"])
def test_large_files_go_through_s3_with_either_program(aws, drive, minio, tmp_path, program):
    image_with(aws, tmp_path / "bin", program)
    store = minio.storage()
    (tmp_path / "object").write_bytes(content := bytes(range(256)) * 400)
    store.upload(uri := f"s3://{minio.bucket}/in/-a b+µ", tmp_path / "object")
    file = Input(name="in/-a b+µ", size=len(content), digest=store.stat(uri).version, uri=uri)
    launch = drive().prepare(
        [{"inputs": [file]}], script='cp "$SWEEPD_IN"/in/* "$SWEEPD_OUT/copy"', outputs=["copy"]
    )
    launch.submit()
    [result] = launch.finish()
    assert result.outcome == "succeeded", log_of(result)
    assert (result.outputs / "copy").read_bytes() == content
    arns = [f"arn:aws:s3:::BUCKET/{key}" for key in minio.keys(f"staging/{launch.batch.name}")]
    manifest = b"".join(store.read(f"staging/{launch.batch.name}/manifest/0.sh"))
    assert b"X-Amz-Expires" not in manifest + str(aws.submitted[0].request).encode()
    policy = allowed_by("job-policy.json")
    assert len(fnmatch.filter(arns, policy["s3:GetObject"][0])) == len(arns) == 3
    assert len(fnmatch.filter(arns, policy["s3:PutObject"][0])) == 2
    launch.release()
    assert not minio.keys(f"staging/{launch.batch.name}")


@pytest.mark.parametrize("region", [Elsewhere.region, "us-east-1"])
def test_an_input_is_signed_for_its_own_region_and_a_redirect_is_not_its_content(
    aws, drive, minio, region
):
    store, uri = minio.storage(), "s3://far/in"
    presign = store.presign
    with Elsewhere() as far:
        url = f"{far.url}/in?X-Amz-Credential=key/day/{region}/s3/aws4_request"
        store.presign = lambda *asked: url if uri in asked else presign(*asked)
        file = Input(name="in", size=len(far.content), digest="1", uri=uri)
        [result] = drive(storage=store).run([{"inputs": [file]}], script='cat "$SWEEPD_IN/in"')
    assert (far.content if region == far.region else b"S3's: 0 307") in log_of(result)


def test_children_that_are_yet_to_be_made_are_queued_not_lost(aws, drive):
    aws.spawns_late = True
    launch = drive(lost_after=0).prepare([HELLO], [HELLO])
    launch.submit()
    for _ in range(4):
        launch.poll()
    assert [x.reason for x in launch.latest.values()] == ["PENDING in AWS Batch"] * 2
    for child in aws.submitted[0].children:
        child.visible = True
    aws.fleet.enqueue(aws.submitted[0])
    assert [x.outcome for x in launch.finish()] == ["succeeded"] * 2


def test_memory_is_watched_when_only_the_definition_names_the_image(
    aws, drive, tmp_path, monkeypatch
):
    drive().run([HELLO])
    settings = BatchSettings(job_definition=aws.definitions[0]["jobDefinitionName"])
    (events := tmp_path / "memory.events").write_text("oom_kill 0\n")
    monkeypatch.setattr(payload, "_OOM_FILES", str(events))
    script = f"echo oom_kill 1 >{events}; exit 137"
    [result] = drive().run([{}], script=script, settings=settings, image=None)
    assert result.outcome == "out_of_memory"
