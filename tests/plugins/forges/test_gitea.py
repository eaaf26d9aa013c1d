import pytest

from sweepd.plugin import Refused
from sweepd.testing import ForgeContract
from tests.support.daemon import wait_for
from tests.support.forges.gitea import GiteaProject


@pytest.fixture
def site(gitea, tmp_path):
    return GiteaProject(tmp_path, gitea)


class TestGitea(ForgeContract):
    pass


def test_an_account_that_cannot_see_permissions_says_what_to_do(create, site):
    site.api("PUT", "collaborators/bot", permission="write")
    number, _ = site.open_request(title="WIP: soon")
    site.comment(number, "maintainer", "/sweepd run")
    issue = site.api("POST", "issues", title="Not a request")["number"]
    site.comment(issue, "maintainer", "/sweepd run")
    forge = create()
    [comment] = forge.comments(site.repository, number)
    assert forge.comments_since(site.repository, comment.created)[0] == [comment]
    assert forge.request(site.repository, number).is_draft
    with pytest.raises(Refused, match="approvers"):
        forge.may_write(site.repository, comment)


def test_a_request_that_a_reader_pushed_with_agit_is_a_fork(create, site):
    site.git("branch", "agit")
    head = site.commit("agit", 1)
    url = site.clone_url.replace("//", f"//stranger:{site.server.tokens['stranger']}@")
    site.git("push", "--quiet", url, "agit:refs/for/main/agit")
    forge = create()
    [request] = wait_for(lambda: forge.open_requests(site.repository))
    assert (request.head, request.is_fork) == (head, True)
    assert forge.request(site.repository, request.number).is_fork


def test_new_comments_are_read_past_a_page_that_has_no_link(create, site):
    forge, (number, _) = create(), site.open_request()
    forge.page_size = {"limit": 2}
    since = forge.comments_since(site.repository, None)[1].replace(microsecond=0)
    written = [site.comment(number, "maintainer", text) for text in "abc"]
    assert [each.id for each in forge.comments_since(site.repository, since)[0]] == written
