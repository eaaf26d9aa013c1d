"""What every forge must do."""

import dataclasses
from collections.abc import Callable
from typing import Protocol, TypeAlias

import pytest

from sweepd.plugin import CommitStatus, Forge, NotFound, Refused, TryLater

Create: TypeAlias = Callable[[], Forge]


class Site(Protocol):
    """A new repository, as its people use it. `maintainer` may write, and `stranger` may not."""

    repository: str
    clone_url: str

    def open_request(self, *, fork: bool = False) -> tuple[int, str]:
        """Open a request against `main`, and return its number and its head."""

    def merge(self, number: int) -> str:
        """Merge a request, and return the new head of `main`."""

    def comment(self, number: int, author: str, body: str) -> int: ...

    def edit_comment(self, number: int, comment: int, body: str) -> None:
        """Edit a comment at least a second after it was written, by the forge's clock."""

    def delete_comment(self, number: int, comment: int) -> None: ...

    def is_pending(self, commit: str, context: str) -> bool:
        """Tell whether a status is pending. Fail if the commit has no such status."""

    def spoil_token(self) -> str:
        """Give the daemon credentials that the forge refuses, and return them."""


class ForgeContract:
    """The tests that every forge must pass. Subclass this as `Test...`, with two fixtures.

    `create` is a function that makes the forge anew. `site` acts on the server as people would;
    its methods are those of `Site` in this module.
    """

    def test_requests_are_listed_and_forks_are_known(self, create: Create, site: Site) -> None:
        forge = create()
        assert not forge.open_requests(site.repository)
        own, fork = site.open_request(), site.open_request(fork=True)
        listed = sorted(forge.open_requests(site.repository), key=lambda each: each.number)
        assert [(r.number, r.head, r.is_fork) for r in listed] == [(*own, False), (*fork, True)]
        assert all(r.is_open and r.base_branch == "main" and not r.merged_as for r in listed)
        assert forge.request(site.repository, own[0]) == listed[0]
        with pytest.raises(NotFound):
            forge.request(site.repository, 9999)

    def test_a_merged_request_is_found_by_its_commit(self, create: Create, site: Site) -> None:
        forge, (number, head) = create(), site.open_request()
        assert forge.request_that_merged(site.repository, head) is None
        merged = site.merge(number)
        assert not forge.open_requests(site.repository)
        request = forge.request(site.repository, number)
        assert (request.is_open, request.merged_as) == (False, merged)
        assert forge.request_that_merged(site.repository, merged) == number

    def test_a_status_can_be_repeated_and_ended(self, create: Create, site: Site) -> None:
        forge = create()
        pending = CommitStatus(context="sweepd/a b", state="pending", description="é" * 140)
        running = dataclasses.replace(pending, state="running")
        for fork in (False, True):
            request = forge.request(site.repository, site.open_request(fork=fork)[0])
            for state in ("error", "cancelled") if fork else ("success", "failure"):
                ended = dataclasses.replace(pending, state=state, url="http://localhost/runs/1")
                for status in (pending, pending, running, running, pending, ended, ended):
                    forge.set_status(site.repository, request, status)
                    assert site.is_pending(request.head, status.context) == (status is not ended)

    def test_its_own_comment_is_known_and_edited(self, create: Create, site: Site) -> None:
        forge, (number, _) = create(), site.open_request()
        theirs = site.comment(number, "stranger", "<!-- mark -->")
        own = forge.post_comment(site.repository, number, "<!-- mark -->\nfirst")
        forge.edit_comment(site.repository, number, own, "<!-- mark -->\nµs")
        found = [(c.id, c.is_own, c.body) for c in create().comments(site.repository, number)]
        assert found == [(theirs, False, "<!-- mark -->"), (own, True, "<!-- mark -->\nµs")]
        site.delete_comment(number, own)
        with pytest.raises(NotFound):
            forge.edit_comment(site.repository, number, own, "again")

    def test_new_comments_show_their_authors_and_edits(self, create: Create, site: Site) -> None:
        forge, (number, _) = create(), site.open_request()
        _, start = forge.comments_since(site.repository, None)
        start = start.replace(microsecond=0)
        first = site.comment(number, "maintainer", "one")
        [seen], _ = forge.comments_since(site.repository, start)
        assert (seen.id, seen.request, seen.author) == (first, number, "maintainer")
        assert seen.created >= start and not seen.is_edited
        site.comment(number, "stranger", "two")
        assert len(forge.comments_since(site.repository, start)[0]) == 2
        site.edit_comment(number, first, "three")
        found, _ = create().comments_since(site.repository, start)
        assert {c.body: c.is_edited for c in found} == {"three": True, "two": False}

    def test_only_those_who_may_push_may_write(self, create: Create, site: Site) -> None:
        forge, (number, _) = create(), site.open_request(fork=True)
        for author in ("maintainer", "stranger"):
            site.comment(number, author, "hello")
        comments = forge.comments(site.repository, number)
        assert [forge.may_write(site.repository, each) for each in comments] == [True, False]

    def test_git_gets_the_token_for_that_repository_alone(self, create: Create, site: Site) -> None:
        forge, url = create(), site.clone_url
        elsewhere = url.replace("://", "://elsewhere.invalid/")
        for other in (elsewhere, url.removesuffix(".git") + "-other.git", "/some/folder"):
            assert forge.git_authorization(site.repository, other) is None

    def test_a_bad_token_is_an_outage_and_stays_secret(self, create: Create, site: Site) -> None:
        token = site.spoil_token()
        with pytest.raises(TryLater) as raised:
            create().open_requests(site.repository)
        assert token not in str(raised.value)
        assert token.encode() in create().secret_values()

    def test_an_unknown_repository_is_not_empty(self, create: Create, site: Site) -> None:
        with pytest.raises((Refused, TryLater)):
            create().open_requests(f"{site.repository}-missing")
