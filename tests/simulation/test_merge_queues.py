"""Pipelines and merge queue entries get the status of the requests that they hold."""

from sweepd.plugin import MergeCheck
from tests.support.forges.watching import CONTEXT
from tests.support.simulation.watching import Watcher


def test_a_queue_entry_passes_only_if_all_its_requests_do(world):
    watcher = Watcher(world)
    site = watcher.site
    (good, good_head), (slow, slow_head) = site.open_request(), site.open_request(cost=200)
    draft, _ = site.open_request(is_draft=True)
    watcher.watch(skip_drafts=True)
    for head in (good_head, slow_head):
        watcher.status(head)
    groups = {"a": (good,), "b": (good, slow), "c": (good, draft), "d": (draft,)}
    site.checks = [MergeCheck(id=k, requests=v, commit=k * 40) for k, v in groups.items()]
    watcher.catch_up()
    states = [(site.status(key * 40, CONTEXT) or {}).get("state") for key in groups]
    assert states == ["success", "failure", "cancelled", None]
    site.comment(slow, "maintainer", "/sweepd accept")
    watcher.catch_up()
    assert site.status("b" * 40, CONTEXT)["state"] == "success"

    # A new pipeline is told the head's status once, even across a restart.
    site.statuses.clear()
    site.checks.append(MergeCheck(id="7", requests=(good,)))
    watcher.catch_up()
    watcher.restart().catch_up()
    assert [(each["sha"], each["state"]) for each in site.statuses] == [(good_head, "success")]
