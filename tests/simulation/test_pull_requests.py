"""Which pull requests are measured and in what order, what their forge is told, and accepting."""

import pytest

from sweepd.engine.history.intake import ImportRequest
from sweepd.engine.history.tracker import import_history
from sweepd.engine.pulls.reconciler import PullRequests
from sweepd.engine.reports.outbox import MAX_REFUSED_POST_SECONDS
from sweepd.plugin import TryLater
from tests.support.forges.watching import CONTEXT
from tests.support.simulation.watching import HELD, Watcher

HISTORY = "history.bisect = true"


@pytest.fixture
def watcher(world):
    return Watcher(world)


@pytest.fixture
def site(watcher):
    return watcher.site


def test_authors_take_turns_and_other_triggers_do_not_wait(world, site, watcher):
    first, held = site.open_request(files=HELD, author="busy")
    heads = [site.open_request(author=name)[1] for name in ("busy", "busy", "other")]
    watcher.watch().status(held, "Measuring")
    assert len(world.engine.reconciler(PullRequests).watches["bench"].ledger.at("queued")) == 3
    watcher.watch('[[triggers]]\ntype = "git"')
    world.run_until(lambda: len(world.runs()) == 2)
    watcher.release()
    assert [watcher.status(each)["state"] for each in heads] == ["success"] * 3
    compared = [run["build"] for run in world.runs() if run["kind"] == "compare"]
    assert compared == [held, heads[2], heads[0], heads[1]]

    watcher.is_holding = True
    closed = site.push(first, 1)
    watcher.status(closed, "Measuring")  # before the next opens, whose author would go first
    _, removed = site.open_request(cost=2, files=HELD)
    site.close(first)
    assert watcher.status(closed)["description"] == "The request was closed"
    watcher.status(removed, "Measuring")
    (world.sweeps / "bench.toml").unlink()
    assert watcher.restart().status(removed)["description"] == "The trigger was removed"
    assert [world.wait(run["id"])["phase"] for run in world.runs()[-2:]] == ["cancelled"] * 2


def test_filters_leave_requests_alone_until_they_fit_or_are_asked_for(world, site, watcher):
    site.git("branch", "old")
    code = {"files": {"src/a/b.c": "x"}, "cost": 200}
    draft = site.open_request(is_draft=True, labels=["perf"], **code)
    plain, old = site.open_request(**code), site.open_request(base="old", labels=["perf"], **code)
    docs = site.open_request(labels=["perf"])
    site.comment(plain[0], "maintainer", "/sweepd run")  # before the first poll
    site.skew += 2
    keys = {"labels": ["perf"], "base_branches": ["ma*"], "paths": ["src"]}
    watcher.watch(skip_drafts=True, advisory=True, **keys)
    assert watcher.status(docs[1], "Skipped")["state"] == "success"
    for author, body in [("stranger", "/sweepd run"), ("maintainer", "> /sweepd run")]:
        site.comment(old[0], author, body)
    watcher.catch_up()
    assert {each["sha"] for each in site.statuses} == {docs[1]} and not world.runs()
    site.requests[draft[0]].is_draft = False
    site.comment(plain[0], "maintainer", "Please\r\n/sweepd run")
    for _, head in (draft, plain):
        assert watcher.status(head, "Advisory. Worse")["state"] == "success"
    watcher.restart().watch(on_request=True)
    later = site.push(draft[0], 1)
    watcher.catch_up()
    assert len(world.runs()) == 2 and not site.status(later, CONTEXT)
    assert not site.bot_comments(docs[0])


@pytest.mark.parametrize("top", ["", "steps.build = 'make'"])
@pytest.mark.parametrize(
    ("base", "head", "state"), [(1, "broken", "failure"), ("broken", 1, "error")]
)
def test_only_a_broken_head_is_the_requests_failure(site, watcher, top, base, head, state):
    site.commit("main", base)
    _, commit = site.open_request(cost=head)
    assert watcher.watch(top).status(commit)["state"] == state


def test_an_outage_shows_and_loses_nothing(world, site, watcher):
    def fail(name, call):
        raise TryLater("502 Bad Gateway")

    def lose_the_answer(name, call):
        reply = call()
        if name == "post_comment":
            site.intercept = fail
            fail(name, call)
        return reply

    watcher.watch()
    site.spoil_token()
    number, head = site.open_request(cost=150)
    assert "revoked" in world.run_until(lambda: watcher.trigger().error)
    away = site.commits.path.joinpath(".git").rename(site.folder / "away")
    site.intercept = lose_the_answer
    site.restore_token()
    world.run_until(lambda: "git ls-remote failed" in watcher.trigger().error)
    away.rename(site.commits.path / ".git")
    world.run_until(lambda: "502" in watcher.trigger().error)
    assert watcher.posts_pending() == 2
    site.intercept = lambda name, call: call()
    assert watcher.restart().status(head)["state"] == "failure"
    watcher.catch_up()
    assert "worse" in watcher.comment(number) and len(world.runs()) == 1
    assert not watcher.trigger().error


def test_a_request_that_cannot_be_measured_or_told_holds_up_no_other(world, site, watcher):
    site.locked.add(2)
    lost = site.add_request("gone", "f" * 40)
    heads = [site.open_request()[1] for _ in range(2)]
    watcher.watch()
    assert [watcher.status(each)["state"] for each in heads] == ["success"] * 2
    assert "same" in watcher.comment(3) and "403" in watcher.trigger().error
    assert watcher.status("f" * 40)["state"] == "error"
    assert "has no commit" in watcher.comment(lost)

    world.skip(MAX_REFUSED_POST_SECONDS / 2)
    assert watcher.posts_pending() == 1
    world.skip(MAX_REFUSED_POST_SECONDS / 2)
    watcher.catch_up()
    assert not watcher.trigger().error and not site.bot_comments(2)


def test_an_accepted_slowdown_passes_until_it_grows(site, watcher):
    number, head = site.open_request(cost=150, files=HELD)
    watcher.watch().status(head, "Measuring")
    site.comment(number, "maintainer", "/sweepd accept")
    watcher.comment(number, "no slowdown to accept")
    watcher.release()
    watcher.status(head)
    site.comment(number, "stranger", "/sweepd accept")
    site.edit_comment(number, site.comment(number, "maintainer", "Hm"), "/sweepd accept")
    watcher.catch_up()
    assert watcher.status(head)["state"] == "failure"
    site.comment(number, "maintainer", "/sweepd accept")
    assert watcher.status(head, "Accepted by maintainer")["state"] == "success"
    assert watcher.status(site.push(number, 152))["state"] == "success"
    assert watcher.status(site.push(number, 200))["state"] == "failure"
    assert "accepted" not in watcher.comment(number, "+100.0%")


@pytest.mark.parametrize(
    ("other", "top", "state"),
    [
        ("noisy", "", "error"),
        ("noisy", "compare.undecided = 'pass'", "success"),
        ("lost", "compare.undecided = 'pass'", "error"),
        # The gate stops at the slowdown, before the other metric can be decided.
        ("steady", "compare.tolerance = '5%'", "success"),
        ("slower", "compare.tolerance = '5%'", "failure"),
    ],
)
def test_accepting_a_slowdown_does_not_pass_the_other_metrics(
    world, site, watcher, other, top, state
):
    number, head = site.open_request(cost=150)

    def output(commit, task):
        pair = int(task.env["SWEEPD_REPETITION"])
        if commit == site.base:
            return f"a={1000 + pair} b=5"
        value = {"noisy": 500 + pair % 2 * 1500, "steady": 1001, "slower": 2000, "lost": None}
        return f"a={value[other] + pair} b=5" if value[other] else "b=5"

    watcher.more_output = output
    regex = r"(?P<name>[ab])=(?P<value>\d+)"
    metric = f"metrics.other = {{ regex = '{regex}', better = 'lower', gate = true }}"
    watcher.watch(f"objective = 'cost'\n{metric}\ncompare.max_pairs = 12\n{top}")
    assert watcher.status(head)["state"] == "failure"
    site.comment(number, "maintainer", "/sweepd accept")
    watcher.catch_up()
    world.settle()
    watcher.catch_up()
    assert watcher.status(head)["state"] == state
    if state == "error":
        assert watcher.status(head)["description"].startswith("Undecided: other")
        assert "undecided: other" in watcher.comment(number, "accepted by maintainer")
    assert watcher.status(site.push(number, 151))["state"] == state


@pytest.mark.parametrize("how", ["merge", "rebase"])
def test_what_was_accepted_is_no_news_on_the_branch_and_a_culprit_is_told(
    world, site, watcher, how
):
    reports = world.add_reporter(events=["worse"]).reports
    builds = site.commits.add(*[100] * 12)
    watcher.watch(HISTORY)
    rows = "".join(f"{build},cost,100\n" for build in builds)
    import_history(world.engine, "bench", ImportRequest(text=f"build,metric,value\n{rows}"))
    accepted, _ = site.open_request(cost=150)
    watcher.status(head := site.push(accepted, 150))
    watcher.watch(HISTORY, interval="1h")  # so the merge is in the history before a poll
    site.comment(accepted, "maintainer", "/sweepd accept")
    watcher.restart().status(head, "Accepted")
    if how == "merge":
        site.merge(accepted)
    else:
        site.git("checkout", "--quiet", "main")
        site.git("merge", "--quiet", "--ff-only", head)
        site.requests[accepted].merged_as, site.requests[accepted].is_open = head, False
    site.commits.add(150)
    world.wait(world.submit_named("bench"))
    world.run_until(lambda: any(each["accepted"] for each in watcher.changes()), 600)
    watcher.catch_up()
    assert not reports and len(site.bot_comments(accepted)) == 1
    if how == "rebase":
        return

    for build in site.commits.add(*[150] * 6):
        world.wait(world.submit_named("bench", build=build))
    unaccepted, _ = site.open_request(cost=300)
    culprit = site.merge(unaccepted)
    site.commits.add(300, 300)
    world.submit_named("bench")
    assert "+100" in watcher.comment(unaccepted, f"got worse at `{culprit}`")
