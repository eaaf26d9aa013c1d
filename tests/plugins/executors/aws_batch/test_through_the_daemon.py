import pytest

from tests.support.aws_batch.scenario import weather_the_storm
from tests.support.daemon import Daemon, wait_for


@pytest.fixture
def daemon(aws, minio, tmp_path):
    with Daemon(tmp_path / "daemon", aws.config_toml("aws") + minio.config()).start() as started:
        yield started


def sweep(aws, text, items):
    return f'executor = "aws"\nimage = "{aws.image}"\n{text}\nmatrix.n.range = [1, {items}]\n'


def test_every_item_ends_once_through_throttling_reclaims_and_crashes(daemon, aws, minio):
    others = set(minio.keys("staging/"))
    tally = weather_the_storm(daemon, aws, items=41, reclaim_share=0.2)
    assert tally.reclaimed > 0
    wait_for(lambda: set(minio.keys("staging/")) == others, "the batches' files to be deleted")


def test_parallelism_holds_although_arrays_cannot_throttle(daemon, aws):
    text = 'command = ["sleep", "0.1"]\nparallelism = 2\nitems_per_job = 2'
    assert daemon.run(sweep(aws, text, 9))["counts"]["succeeded"] == 9
    assert aws.fleet.most_at_once <= 2
    assert sum(len(job.children) or 1 for job in aws.submitted) == 5


def test_more_jobs_than_an_array_takes_go_out_as_several(daemon, aws):
    aws.fleet.fate = lambda job: {"stuck": ""}
    daemon.submit(sweep(aws, 'command = ["true"]', 10_001))

    def sizes():
        return [len(job.children) or 1 for job in aws.submitted]

    wait_for(lambda: sum(sizes()) == 10_001, "every item to be submitted")
    assert sorted(sizes()) == [1, 10_000]
    daemon.kill()


def test_a_job_that_fits_no_machine_expires_with_batchs_reason(daemon, aws):
    aws.fleet.fate = lambda job: {"stuck": "MISCONFIGURATION:COMPUTE_ENVIRONMENT_MAX_RESOURCE"}
    record = daemon.run(sweep(aws, 'command = ["true"]\nqueue_timeout = 2', 1))
    [attempt] = daemon.items(record["id"])[0]["attempts"]
    assert (attempt["outcome"], aws.submitted[0].status) == ("expired", "FAILED")
    assert "MAX_RESOURCE" in attempt["reason"]
