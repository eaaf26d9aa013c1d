import pytest

from sweepd.plugin import CommitStatus
from sweepd.testing import ForgeContract
from tests.support.forges.gitlab import FORK, GitLabStandIn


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
