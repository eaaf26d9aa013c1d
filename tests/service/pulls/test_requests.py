"""A real daemon against a forge's stand-in. The tests of policy are in tests/simulation."""

from tests.support.daemon import wait_for
from tests.support.forges.stand_in import TOKEN, Answer
from tests.support.forges.watching import Watcher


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


def test_an_outage_shows_in_the_metrics_and_no_token_is_stored(site, watcher):
    def refuse_writes(call):
        if call.method == "POST":
            raise Answer(502, "Bad Gateway")

    site.interfere = refuse_writes
    _, held = site.open_request(files=watcher.held)
    site.open_request()
    watcher.watch()
    wait_for(lambda: "502" in (watcher.trigger()["error"] or "") and watcher.runs())
    assert watcher.value("sweepd_forge_posts_pending", forge="work") == 2
    assert watcher.value("sweepd_pull_requests_queued") == 1
    token = site.spoil_token()
    wait_for(lambda: "revoked" in (watcher.trigger()["error"] or ""))
    assert watcher.value("sweepd_trigger_failing", type="pull-requests") == 1
    site.interfere = lambda call: None
    site.restore_token()
    watcher.gate.touch()
    assert watcher.status(held)["state"] == "success"
    assert watcher.holds_token(TOKEN) == watcher.holds_token(token) == []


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
