import time

import pytest

from sweepd.engine.services.settings import load_settings
from sweepd.model.config.places import ConfigFile
from sweepd.plugin import Refused, TryLater
from sweepd.testing import ForgeContract
from sweepd_plugins.forges.github import api_root
from tests.support.forges.github import GitHubStandIn
from tests.support.forges.stand_in import TOKEN, Answer


@pytest.fixture
def site(tmp_path):
    with GitHubStandIn(tmp_path) as site:
        yield site


class TestWithToken(ForgeContract):
    pass


class TestAsApp(ForgeContract):
    @pytest.fixture
    def site(self, tmp_path):
        with GitHubStandIn(tmp_path, as_app=True) as site:
            yield site

    def test_a_token_is_kept_and_renewed_early_or_once_refused(self, create, site):
        forge = create()
        for _ in range(3):
            forge.open_requests(site.repository)
        assert len(site.tokens) == 1
        site.skew += 3000
        for _ in range(2):
            forge.open_requests(site.repository)
        assert len(site.tokens) == 2
        site.tokens.clear()
        with pytest.raises(TryLater, match="401"):
            forge.open_requests(site.repository)
        forge.open_requests(site.repository)
        assert next(iter(site.tokens)).encode() in forge.secret_values()


def answer_with(site, *answer):
    def interfere(call):
        raise Answer(*answer)

    site.interfere = interfere


def test_pages_are_followed_and_unchanged_ones_cost_no_quota(create, site):
    for number in range(250):
        site.add_request(f"b{number}", f"{number:040x}")
    forge = create()
    first = forge.open_requests(site.repository)
    site.requests[1].head = "a" * 40
    assert forge.open_requests(site.repository)[:-1] == first[:-1] and len(first) == 250
    assert [call.status for call in site.calls] == [200, 200, 200, 304, 304, 200]


def test_a_full_last_page_does_not_hide_the_next(create, site):
    forge, (number, _) = create(), site.open_request()
    for count in (100, 1):
        for _ in range(count):
            site.comment(number, "stranger", "hello")
        assert len(forge.comments(site.repository, number)) == len(site.notes)


@pytest.mark.parametrize(
    ("status", "message", "headers", "seconds"),
    [
        (429, "slow down", lambda now: {"Retry-After": 300}, 300),
        (403, "no", lambda now: {"x-ratelimit-remaining": 0, "x-ratelimit-reset": now + 900}, 900),
        (403, "You have exceeded a secondary rate limit", lambda now: {}, 60),
    ],
)
def test_nothing_is_sent_until_a_rate_limit_has_passed(
    create, site, monkeypatch, status, message, headers, seconds
):
    forge, start = create(), time.time()
    monkeypatch.setattr(time, "time", lambda: start)
    answer_with(site, status, message, headers(int(site.now())))
    for passed in (0, seconds - 2):
        monkeypatch.setattr(time, "time", lambda passed=passed: start + passed)
        with pytest.raises(TryLater, match="rate limit"):
            forge.open_requests(site.repository)
    assert len(site.calls) == 1
    site.interfere = lambda call: None
    monkeypatch.setattr(time, "time", lambda: start + seconds + 2)
    assert forge.open_requests(site.repository) == []


def test_a_redirect_is_not_followed_and_an_echoed_token_is_masked(create, site):
    answer_with(site, 301, "Moved", {"Location": f"{site.url}/other"})
    with pytest.raises(TryLater, match="where it has moved"):
        create().open_requests(site.repository)
    answer_with(site, 502, f"could not pass on {TOKEN}")
    with pytest.raises(TryLater, match=r"pass on \*\*\*"):
        create().open_requests(site.repository)
    assert len(site.calls) == 2


def test_a_token_file_is_read_as_editors_save_it(create, site):
    site.token_file.write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b" \r\n")
    assert create().open_requests(site.repository) == []
    site.token_file.write_text(f"# the bot\n{TOKEN}")
    with pytest.raises(TryLater, match="token and nothing else"):
        create().open_requests(site.repository)


def test_each_kind_of_site_has_its_api_root():
    assert api_root("https://github.com") == "https://api.github.com"
    assert api_root("https://acme.ghe.com") == "https://api.acme.ghe.com"
    assert api_root("https://git.example.com") == "https://git.example.com/api/v3"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "forges.work: give either `token` or `app`"),
        ({"url": "http://me:pw@127.0.0.1:1"}, "forges.work.url: must be the site's address"),
        ({"approvers": "me"}, "forges.work.approvers: must be a list"),
        ({"type": "forgejo"}, "forges.work.type: there is no forge 'forgejo'"),
    ],
)
def test_a_bad_table_is_refused(keys, message):
    table = {"type": "github", "url": "http://127.0.0.1:1", **keys}
    with pytest.raises(Refused, match=message):
        load_settings(ConfigFile(None, "", {"forges": {"work": table}}))


def test_a_queue_entry_holds_those_ahead_of_it_and_no_newer_head(create, site):
    forge, numbers = create(), [site.open_request()[0] for _ in range(2)]
    first, second = map(site.enqueue, numbers)
    requests = forge.open_requests(site.repository)
    checks = forge.merge_checks(site.repository, requests)
    assert {each.commit: each.requests for each in checks} == {first: (1,), second: (2, 1)}
    site.push(numbers[1], 200)
    assert [each.commit for each in forge.merge_checks(site.repository, requests)] == [first]
