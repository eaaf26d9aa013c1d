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
