import os
import subprocess
from pathlib import Path

import pytest
import yaml

from sweepd.plugin import CommitStatus
from sweepd.testing import ForgeContract
from tests.support.forges.gitlab import FORK, OWN, READ_TOKEN, GitLabStandIn
from tests.support.needs import need_program

WAIT_RECIPE = Path(__file__).parents[3] / "contrib/ci/gitlab-wait.yml"


@pytest.fixture
def site(tmp_path):
    with GitLabStandIn(tmp_path) as site:
        yield site


class TestGitLab(ForgeContract):
    pass


def test_a_forks_status_goes_to_the_fork_or_else_to_the_requests_ref(create, site):
    forge, (number, _) = create(), site.open_request(fork=True)
    request = forge.request(site.repository, number)
    for site.may_write_to_fork in (True, False):
        status = CommitStatus(context="sweepd/a", state="success", description="fine")
        forge.set_status(site.repository, request, status)
    assert [(each["project"], each["ref"]) for each in site.statuses] == [
        (str(FORK), request.head_branch),
        ("group%2Fteam%2Fengine", "refs/merge-requests/1/head"),
    ]


def test_notes_are_read_only_where_one_is_new(create, site):
    forge, (number, _) = create(), site.open_request()
    site.comment(number, "stranger", "old")
    site.skew += 50  # too soon for a note to move the request's `updated_at`
    _, since = forge.comments_since(site.repository, None)
    site.comment(number, "maintainer", "new")
    for calls in (2, 1):
        site.calls.clear()
        assert [each.body for each in forge.comments_since(site.repository, since)[0]] == ["new"]
        assert len(site.calls) == calls


def post(forge, site, request, state, description="fine"):
    status = CommitStatus(context="sweepd/a", state=state, description=description)
    forge.set_status(site.repository, request, status)


@pytest.mark.parametrize("kind", ["head", "merge"])
def test_a_status_joins_the_pipelines_of_its_head_and_no_other(create, site, kind):
    forge, (number, head) = create(), site.open_request()
    old, first = forge.request(site.repository, number), site.start_pipeline(number, kind)
    twin = site.start_pipeline(site.add_request("twin", head), kind)
    post(forge, site, old, "running")
    assert [each["pipeline"] for each in site.statuses] == [first, twin]

    site.push(number, 200)
    second, train = site.start_pipeline(number, kind), site.start_pipeline(number, "train")
    new = forge.request(site.repository, number)
    assert [each.id for each in forge.merge_checks(site.repository, [new])] == [str(train)]
    post(forge, site, new, "failure")
    post(forge, site, old, "success")
    states = [site.job(each, "sweepd/a")["state"] for each in (first, twin, second, train)]
    assert states == ["success", "success", "failed", "failed"]
    assert len(site.pipelines) == 4


def test_an_unfinished_status_can_go_back_and_is_not_ended_by_a_repeat(create, site):
    forge, (number, _) = create(), site.open_request()
    request = forge.request(site.repository, number)
    for state, text in [("running", "Measuring"), ("pending", "Queued"), ("pending", "Queued")]:
        post(forge, site, request, state, text)
    assert [each["state"] for each in site.statuses] == ["running", "canceled", "pending"]
    assert not forge.merge_checks(site.repository, [request])


def test_a_reaction_is_no_edit_and_hides_none(create, site):
    forge, (number, _) = create(), site.open_request()
    _, since = forge.comments_since(site.repository, None)
    notes = [site.comment(number, "maintainer", "/sweepd run") for _ in range(2)]
    site.edit_comment(number, notes[1], "/sweepd accept")
    for note in notes:
        site.react(note)
    found, _ = forge.comments_since(site.repository, since.replace(microsecond=0))
    assert [each.is_edited for each in found] == [False, True]


def run_waiting_job(site, pipeline, token=READ_TOKEN):
    """Run the recipe until it ends or would sleep, and return the job's status."""
    need_program("curl")
    [recipe] = yaml.safe_load(WAIT_RECIPE.read_text()).values()
    env = {
        "PATH": os.environ["PATH"],
        "SWEEPD_READ_TOKEN": token,
        "CI_API_V4_URL": site.url + site.root,
        "CI_PROJECT_ID": str(OWN),
        "CI_PIPELINE_ID": str(pipeline),
        "CI_COMMIT_SHA": next(p["sha"] for p in site.pipelines if p["id"] == pipeline),
        "CI_JOB_NAME": "wait for sweepd/a",
    }
    script = "\n".join(["sleep() { exit 75; }", *recipe["script"]])
    code = subprocess.run(["sh", "-ec", script], env=env).returncode
    return {0: "success", 75: "running"}.get(code, "failed")


@pytest.mark.parametrize(("kind", "is_old"), [("head", False), ("head", True), ("merge", False)])
def test_the_waiting_job_keeps_a_quick_pipeline_from_merging(create, site, kind, is_old):
    forge, (number, _) = create(), site.open_request()
    request, site.filters_by_pipeline = forge.request(site.repository, number), not is_old
    site.settings["only_allow_merge_if_pipeline_succeeds"] = True
    site.add_job(site.start_pipeline(number, kind), "test")
    post(forge, site, request, "failure")
    assert not site.may_merge(number)

    again = site.start_pipeline(number, kind)
    site.add_job(again, "test")
    assert site.may_merge(number), "without the job, a new pipeline lets the slowdown through"
    job = site.add_job(again, "wait for sweepd/a", run_waiting_job(site, again))
    assert job["status"] == "running" and not site.may_merge(number)
    for state in ("pending", "running", "failure", "error", "cancelled", "success"):
        post(forge, site, request, state)
        job["status"] = run_waiting_job(site, again)
        assert (job["status"], site.may_merge(number)) == ("success", state == "success")
    assert {run_waiting_job(site, again, token) for token in ("", "revoked")} == {"failed"}
