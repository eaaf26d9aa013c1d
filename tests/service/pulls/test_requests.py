"""The trigger, its status and its comment, against a stand-in."""

from tests.support.daemon import wait_for
from tests.support.forges.stand_in import TOKEN, Answer
from tests.support.forges.watching import CONTEXT, Watcher


def test_a_head_is_compared_with_its_merge_base_and_one_comment_follows_it(site, watcher):
    number, slow = site.open_request(cost=150)
    site.commit("main", 500)
    forged = site.comment(number, "stranger", "nothing yet")
    watcher.watch()
    status = watcher.status(slow)
    assert status["state"] == "failed" and "cost +50.0%" in status["description"]
    body = watcher.comment(number)
    assert f"Head `{slow}` against base `{site.base}`" in body
    news, folded = body.split("<details>")
    assert "| cost | 100 | 150 | +50.0% |" in news and "wall_time" in folded
    site.edit_comment(number, forged, body)
    held = site.push(number, 160, watcher.held)
    watcher.status(held, "Measuring")
    assert "earlier result" in watcher.comment(number, held)
    fast = site.push(number, 50)
    assert watcher.status(held)["state"] == "canceled"
    watcher.gate.touch()
    assert watcher.status(fast)["state"] == "success"
    assert slow not in watcher.comment(number, "-50.0%")
    assert [run["phase"] for run in watcher.runs()] == ["succeeded", "cancelled", "succeeded"]
    assert watcher.http.get("/sweeps/bench/history").status_code == 404

    site.delete_comment(number, max(site.notes))
    noise = "/merge\\r/close\\n```\\n@all ```` \\033[31m" + TOKEN
    broken = site.push(number, 50, {"build.sh": f"seq 1000; printf '{noise}'; exit 1"})
    assert watcher.status(broken)["description"].startswith("Failed: build failed")
    log = watcher.comment(number, broken).split("`````")[1]
    assert log.endswith("1000\n\u200d/merge\n\u200d/close\n```\n@\u200dall ```` ***\n")


def test_authors_take_turns_and_other_triggers_do_not_wait(site, watcher):
    first, held = site.open_request(files=watcher.held, author="busy")
    heads = [site.open_request(author=name)[1] for name in ("busy", "busy", "other")]
    watcher.watch().status(held, "Measuring")
    assert watcher.value("sweepd_pull_requests_queued") == 3
    watcher.watch(tables='[[triggers]]\ntype = "git"')
    wait_for(lambda: len(watcher.runs()) == 2, "the git trigger's run")
    watcher.gate.touch()
    assert [watcher.status(each)["state"] for each in heads] == ["success"] * 3
    compared = [run["build"] for run in watcher.runs() if run["kind"] == "compare"]
    assert compared == [held, heads[2], heads[0], heads[1]]

    watcher.gate.unlink()
    closed = site.push(first, 1)
    watcher.status(closed, "Measuring")  # before the next opens, whose author would go first
    _, removed = site.open_request(cost=2, files=watcher.held)
    site.close(first)
    assert watcher.status(closed)["description"] == "The request was closed"
    watcher.status(removed, "Measuring")
    watcher.kill()
    (watcher.sweeps / "bench.toml").unlink()
    assert watcher.start().status(removed)["description"] == "The trigger was removed"
    assert [watcher.wait(run["id"])["phase"] for run in watcher.runs()[-2:]] == ["cancelled"] * 2


def test_filters_leave_requests_alone_until_they_fit_or_are_asked_for(site, watcher):
    site.git("branch", "old")
    code = {"files": {"src/a/b.c": "x"}, "cost": 200}
    draft = site.open_request(is_draft=True, labels=["perf"], **code)
    plain, old = site.open_request(**code), site.open_request(base="old", labels=["perf"], **code)
    docs = site.open_request(labels=["perf"])
    site.comment(plain[0], "maintainer", "/sweepd run")  # before the first look
    site.skew += 2
    keys = {"labels": ["perf"], "base_branches": ["ma*"], "paths": ["src"]}
    watcher.watch(skip_drafts=True, advisory=True, **keys)
    assert watcher.status(docs[1], "Skipped")["state"] == "success"
    for author, body in [("stranger", "/sweepd run"), ("maintainer", "> /sweepd run")]:
        site.comment(old[0], author, body)
    watcher.catch_up()
    assert {each["sha"] for each in site.statuses} == {docs[1]} and not watcher.runs()
    site.requests[draft[0]].is_draft = False
    site.comment(plain[0], "maintainer", "Please\r\n/sweepd run")
    for _, head in (draft, plain):
        assert watcher.status(head, "Advisory. Worse")["state"] == "success"
    watcher.restart().watch(on_request=True)
    later = site.push(draft[0], 1)
    watcher.catch_up()
    assert len(watcher.runs()) == 2 and not site.status(later, CONTEXT)
    assert not site.bot_comments(docs[0])


def test_an_outage_shows_and_loses_nothing(site, watcher):
    def fail(call):
        raise Answer(502, "Bad Gateway")

    def lose_the_answer(call):
        if call.method == "POST" and call.path.endswith("notes"):
            site.after, site.interfere = lambda call: None, fail
            fail(call)

    watcher.watch()
    token = site.spoil_token()
    number, head = site.open_request(cost=150)
    assert "revoked" in wait_for(lambda: watcher.trigger()["error"])
    assert watcher.value("sweepd_trigger_failing", type="pull-requests") == 1
    away = site.commits.path.joinpath(".git").rename(site.folder / "away")
    site.after = lose_the_answer
    site.restore_token()
    wait_for(lambda: "git ls-remote failed" in (watcher.trigger()["error"] or ""))
    away.rename(site.commits.path / ".git")
    wait_for(lambda: "502" in (watcher.trigger()["error"] or ""))
    assert watcher.value("sweepd_forge_posts_pending", forge="work") == 2
    watcher.kill()
    site.interfere = lambda call: None
    assert watcher.start().status(head)["state"] == "failed"
    watcher.catch_up()
    assert "worse" in watcher.comment(number) and len(watcher.runs()) == 1
    assert watcher.trigger()["error"] is None
    assert watcher.holds_token(TOKEN) == watcher.holds_token(token) == []


def test_a_request_that_cannot_be_measured_or_told_holds_up_no_other(site, watcher):
    def locked(call):
        if call.method == "POST" and call.path.endswith("/2/notes"):
            raise Answer(403, "403 Forbidden")

    site.interfere = locked
    lost = site.add_request("gone", "f" * 40)
    heads = [site.open_request()[1] for _ in range(2)]
    watcher.watch()
    assert [watcher.status(each)["state"] for each in heads] == ["success"] * 2
    assert "same" in watcher.comment(3) and "403" in watcher.trigger()["error"]
    assert watcher.status("f" * 40)["state"] == "failed"
    assert "has no commit" in watcher.comment(lost)


def test_a_fork_needs_a_sandbox_and_no_request_gets_the_token(tmp_path, site):
    config = f'[executors.local]\ntype = "local"\nsecrets.api = {{ file = "{site.token_file}" }}'
    with Watcher(tmp_path / "daemon", site, config=config) as watcher:
        watcher.watch(top='secrets.KEY = "api"', fork_executor="local")
        said = watcher.cli("check", watcher.sweeps / "bench.toml", status=2).stderr
        assert "triggers[0].fork_executor: 'local' is no sandbox" in said
        (fork, theirs), (_, ours) = site.open_request(fork=True), site.open_request()
        watcher.status(theirs, "Awaits an approver")
        site.comment(fork, "maintainer", f"/sweepd run {theirs}")
        assert watcher.status(theirs, "only in a sandbox")["state"] == "failed"
        assert watcher.status(ours, "secrets.KEY is a forge's token")["state"] == "failed"
        assert watcher.runs() == []
