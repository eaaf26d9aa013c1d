"""`/sweepd accept`, and what the history then says of a merged request."""

import pytest

from tests.support.daemon import wait_for

HISTORY = "[history]\nbisect = true"


def changes(watcher):
    return watcher.get("/sweeps/bench/changes")


def with_history(site, watcher):
    site.git("checkout", "--quiet", "main")
    builds = site.commits.add(*[100] * 12)
    watcher.watch(tables=HISTORY)
    rows = "".join(f"{build},cost,100\n" for build in builds)
    watcher.cli("import", "bench", watcher.write("old.csv", f"build,metric,value\n{rows}"))


def test_an_accepted_slowdown_passes_until_it_grows(site, watcher):
    number, head = site.open_request(cost=150, files=watcher.held)
    watcher.watch().status(head, "Measuring")
    site.comment(number, "maintainer", "/sweepd accept")
    watcher.comment(number, "no slowdown to accept")
    watcher.gate.touch()
    watcher.status(head)
    site.comment(number, "stranger", "/sweepd accept")
    site.edit_comment(number, site.comment(number, "maintainer", "Hm"), "/sweepd accept")
    watcher.catch_up()
    assert watcher.status(head)["state"] == "failed"
    site.comment(number, "maintainer", "/sweepd accept")
    assert watcher.status(head, "Accepted by maintainer")["state"] == "success"
    assert watcher.status(site.push(number, 152))["state"] == "success"
    assert watcher.status(site.push(number, 200))["state"] == "failed"
    assert "accepted" not in watcher.comment(number, "+100.0%")


@pytest.mark.parametrize("how", ["merge", "rebase"])
def test_what_was_accepted_is_no_news_on_the_branch_and_a_culprit_is_told(site, watcher, how):
    with_history(site, watcher)
    meant, _ = site.open_request(cost=150)
    watcher.status(head := site.push(meant, 150))
    watcher.watch(tables=HISTORY, interval="1h")  # so the merge is in the history before a poll
    site.comment(meant, "maintainer", "/sweepd accept")
    watcher.restart().status(head, "Accepted")
    if how == "merge":
        site.merge(meant)
    else:
        site.git("checkout", "--quiet", "main")
        site.git("merge", "--quiet", "--ff-only", head)
        site.requests[meant].merged_as, site.requests[meant].is_open = head, False
    site.commits.add(150)
    watcher.run_named("bench")
    wait_for(lambda: [each for each in changes(watcher) if each["accepted"]], "the change")
    assert "got worse" not in watcher.log() and len(site.bot_comments(meant)) == 1
    if how == "rebase":
        return

    for build in site.commits.add(*[150] * 6):
        watcher.run_named("bench", build=build)
    unmeant, _ = site.open_request(cost=300)
    culprit = site.merge(unmeant)
    site.commits.add(300, 300)
    watcher.run_named("bench")
    assert "+100" in watcher.comment(unmeant, f"got worse at `{culprit}`")
