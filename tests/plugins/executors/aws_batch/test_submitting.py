import json

import pytest

from sweepd.plugin import Refused, TryLater
from sweepd.testing.executor_driver import MemoryStorage, eventually, log_of
from sweepd_plugins.executors.aws_batch import BatchSettings
from tests.support.aws_batch.server import SECRET_ARN

SAY_ID = {"argv": ["sh", "-c", 'echo "$AWS_BATCH_JOB_ID"']}
ENDLESS = {"argv": ["sleep", "600"]}
ECR = "123456789012.dkr.ecr.us-east-1.amazonaws.com/team/tools"


def hold_everything(aws):
    aws.fleet.fate = lambda job: {"stuck": ""}


def submitted(aws, driver, *jobs, **shape):
    hold_everything(aws)
    driver.prepare(*jobs or [[SAY_ID]], **shape).submit()
    return aws.submitted[-1]


def test_one_job_is_plain_and_two_are_an_array(aws, drive):
    [plain] = drive().run([SAY_ID])
    children = drive().run([SAY_ID], [SAY_ID])
    first, second = aws.submitted
    assert "arrayProperties" not in first.request
    assert [x.external_id for x in (plain, *children)] == [
        first.id,
        *(x.id for x in second.children),
    ]
    assert all(log_of(x).decode().strip() == x.external_id for x in (plain, *children))
    assert [link.name for link in plain.links] == ["job", "cloudwatch"]
    assert plain.links[0].uri.endswith(f"region=us-east-1#jobs/detail/{first.id}")
    assert "/$252Faws$252Fbatch$252Fjob/log-events/sweepd-" in plain.links[1].uri


def test_no_user_text_or_secret_goes_into_a_request_and_it_stays_small(aws, drive):
    task = {"argv": ["echo", "USER-TEXT" * 3000], "env": {"x": "USER-TEXT"}}
    job = submitted(aws, drive(), [task], [task], before="USER-TEXT", secrets={"KEY": "db"})
    text = json.dumps([job.request, job.definition])
    assert "USER-TEXT" not in text and aws.secret[1] not in text and "Ref::" not in text
    assert len(json.dumps(job.request["containerOverrides"])) < 8192 / 2
    assert job.definition["containerProperties"]["secrets"] == [
        {"name": "KEY", "valueFrom": SECRET_ARN}
    ]


def test_definitions_are_reused_across_restarts_until_their_content_changes(aws, drive):
    jobs = [submitted(aws, drive(), memory=size) for size in (2**30, 2**30, 2**31)]
    assert jobs[0].definition is jobs[1].definition is not jobs[2].definition
    assert [definition["revision"] for definition in aws.definitions] == [1, 1]


@pytest.mark.parametrize(
    ("platform", "asked", "given"),
    [
        ("ec2", {"cpu": 0.5, "memory": 10**9, "gpu": 2}, ["1", "954", "2"]),
        ("fargate", {}, ["1", "2048"]),
        ("fargate", {"cpu": 0.1, "memory": 2**20}, ["0.25", "512"]),
        ("fargate", {"cpu": 1, "memory": 9 * 2**30}, ["2", "9216"]),
        ("fargate", {"cpu": 5, "memory": 17 * 2**30}, ["8", "20480"]),
        ("fargate", {"cpu": 17, "memory": 2**30}, ["32", "61440"]),
    ],
)
def test_resources_are_rounded_up_to_what_is_offered(aws, drive, platform, asked, given):
    container = submitted(aws, drive(platform=platform), **asked).definition["containerProperties"]
    assert [entry["value"] for entry in container["resourceRequirements"]] == given


@pytest.mark.parametrize(
    ("keys", "shape", "complaint"),
    [
        ({"storage": MemoryStorage()}, {}, 'type = "s3"'),
        ({}, {"image": None}, "image: "),
        ({"job_role": None}, {}, "`job_role`"),
        ({"execution_role": None}, {"secrets": {"KEY": "db"}}, "`execution_role`"),
        ({"platform": "fargate"}, {"gpu": 1}, "no GPUs"),
        ({"platform": "fargate"}, {"cpu": 999}, "at most 32 CPUs"),
        ({}, {"settings": BatchSettings(tags={"team": "it's"})}, "aws-batch.tags.team"),
    ],
)
def test_check_refuses_offline(aws, drive, keys, shape, complaint):
    driver = drive(**keys)
    with pytest.raises(Refused, match=complaint):
        driver.executor.check(driver.shape(**shape))
    assert not aws.calls


def test_a_refused_submission_says_why_and_can_be_released(aws, drive, minio):
    assert submitted(aws, drive(queue="shared", share_identifier="team")).status == "RUNNABLE"
    for queue, complaint in [("shared", "shareIdentifier"), ("nowhere", "nowhere not found")]:
        launch = drive(queue=queue).prepare([SAY_ID])
        with pytest.raises(Refused, match=complaint):
            launch.submit()
        launch.release()
        assert not minio.keys(f"staging/{launch.batch.name}")


def test_an_ecr_tag_is_pinned_and_other_tags_are_said_to_be_loose(aws, drive):
    aws.images["team/tools:v1"] = "sha256:" + "a" * 64
    driver = drive()
    job = submitted(aws, driver, image=f"{ECR}:v1")
    assert job.definition["containerProperties"]["image"] == f"{ECR}@sha256:{'a' * 64}"
    for image in ("busybox:latest", f"{ECR}:v2"):
        assert image in driver.executor.pin(driver.shape(image=image), "pin", None).unpinned


def test_the_users_definition_is_used_if_it_fits_the_sweep(aws, drive):
    driver = drive()
    made = submitted(aws, driver).definition
    own = {"type": "container", "containerProperties": made["containerProperties"]}
    for _ in range(2):
        aws.RegisterJobDefinition(own | {"jobDefinitionName": "mine"})
    settings = BatchSettings(job_definition="mine")
    job = submitted(aws, driver, settings=settings, image=None, cpu=4)
    assert job.request["jobDefinition"].endswith("/mine:2")
    assert job.request["containerOverrides"]["resourceRequirements"] == [
        {"type": "VCPU", "value": "4"}
    ]
    bare_arn = BatchSettings(job_definition=job.request["jobDefinition"].removesuffix(":2"))
    assert submitted(aws, driver, settings=bare_arn).definition is job.definition
    for shape, complaint in [
        ({"settings": settings, "image": "other"}, "not the sweep's `image`"),
        ({"settings": settings, "secrets": {"KEY": "db"}}, "lacks the secret KEY"),
        ({"settings": BatchSettings(job_definition="mine:7")}, "not an active job definition"),
    ]:
        with pytest.raises(Refused, match=complaint):
            driver.prepare([SAY_ID], **shape)


def test_managed_instances_run_jobs_and_tell_how_they_ended(aws, drive):
    aws.fleet.fate = lambda job: job.index and {"fails": {"statusReason": "", "exitCode": 120}}
    good, bad = drive(platform="managed-instances").run([SAY_ID], [SAY_ID], secrets={"KEY": "db"})
    assert (good.outcome, good.host, len(good.links)) == ("succeeded", "5eed", 2)
    assert bad.outcome == "rejected"
    assert aws.definitions[0]["platformCapabilities"] == ["MANAGED_INSTANCES"]


def lose_the_reply(aws, driver, task):
    aws.fail_next["SubmitJob"], aws.hide_new_jobs = ["drop-reply"], True
    launch = driver.prepare([task])
    with pytest.raises(TryLater):
        driver.executor.submit(launch.batch, launch.handle)
    aws.hide_new_jobs = False
    driver.restart()
    return launch, aws.submitted[0]


def test_after_a_lost_reply_it_waits_for_the_job_to_show_and_adopts_it(aws, drive):
    driver = drive(lost_after=600)
    launch, job = lose_the_reply(aws, driver, SAY_ID)
    with pytest.raises(TryLater, match="waiting for the job to show"):
        driver.executor.submit(launch.batch, launch.handle)
    aws.denied.add("ListJobs")
    with pytest.raises(TryLater, match="cannot tell"):
        driver.executor.submit(launch.batch, launch.handle)
    aws.denied.clear()
    job.visible = True
    launch.submit()
    assert launch.finish()[0].external_id == job.id
    assert aws.calls["SubmitJob"] == 1


def test_a_request_that_made_no_job_is_sent_again(aws, drive):
    aws.fail_next["SubmitJob"] = ["500"]
    assert drive().run([SAY_ID])[0].outcome == "succeeded"
    assert (aws.calls["SubmitJob"], len(aws.submitted)) == (2, 1)


def test_a_twin_that_finished_first_is_never_recorded(aws, drive):
    launch, twin = lose_the_reply(aws, drive(), SAY_ID)
    eventually(lambda: twin.status == "SUCCEEDED", bool)
    aws.fleet.fate = lambda job: {"dies_at": " start "}
    launch.submit()
    twin.visible = True
    [result] = launch.finish()
    assert result.external_id == aws.submitted[1].id
    assert twin.id.encode() not in log_of(result)


def test_a_twin_that_shows_late_is_terminated(aws, drive):
    launch, twin = lose_the_reply(aws, drive(), ENDLESS)
    launch.submit()
    twin.visible = True
    launch.poll_until(lambda: twin.status == "FAILED" and aws.submitted[1].status == "RUNNING")
    assert launch.pending == {0}


def test_cancel_waits_for_a_job_that_may_yet_show(aws, drive):
    launch, job = lose_the_reply(aws, drive(lost_after=600), ENDLESS)
    launch.cancel([0])
    with pytest.raises(TryLater):
        launch.poll()
    job.visible = True
    assert launch.finish()[0].outcome == "cancelled"
    assert (job.status, aws.calls["SubmitJob"]) == ("FAILED", 1)


def test_a_throttled_submission_is_sent_again_without_waiting(aws, drive):
    aws.throttle = 0.5
    for _ in range(4):
        submitted(aws, drive(lost_after=600))
    assert len(aws.submitted) == 4 < aws.calls["SubmitJob"]
