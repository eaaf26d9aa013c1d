"""A release is stopped while a forge refuses a request's result. Today's code takes over."""

import sys

import pytest

from tests.promises.versions import AnyVersion
from tests.support.daemon import wait_for
from tests.support.forges.gitlab import GitLabStandIn
from tests.support.forges.stand_in import Answer
from tests.support.forges.watching import Watcher
from tests.support.releases import RELEASES


class AnyWatcher(Watcher, AnyVersion):
    pass


# The first release followed no pull requests.
@pytest.mark.parametrize("release", RELEASES[1:], indirect=True, ids=lambda commit: commit[:7])
def test_waiting_posts_are_delivered_and_a_slowdown_can_still_be_accepted(release, tmp_path):
    def refuse_results(call):
        if call.method == "POST" and call.body.get("state") not in ("pending", "running"):
            raise Answer(502, "Bad Gateway")

    with GitLabStandIn(tmp_path / "site") as site, AnyWatcher(tmp_path / "daemon", site) as watcher:
        site.interfere = refuse_results
        slow, slow_head = site.open_request(cost=150)
        fast, fast_head = site.open_request(cost=50)
        watcher.python = release.python
        watcher.watch()
        wait_for(lambda: watcher.value("sweepd_forge_posts_pending") == 4, "both results", 60)
        watcher.stop()

        site.interfere = lambda call: None
        watcher.python = sys.executable
        assert watcher.start().status(fast_head)["state"] == "success"
        assert watcher.status(slow_head)["state"] == "failed"
        assert "-50.0%" in watcher.comment(fast) and "+50.0%" in watcher.comment(slow)
        watcher.catch_up()
        site.comment(slow, "maintainer", "/sweepd accept")
        assert watcher.status(slow_head, "Accepted by maintainer")["state"] == "success"
        assert len(watcher.runs()) == 2
