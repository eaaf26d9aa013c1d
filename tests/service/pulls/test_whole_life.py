"""A request from its opening to its merge on a real Gitea, with the daemon killed at each stage."""

import os
import re
import shutil

from sweepd.analysis.sheets import markdown_log, markdown_table, markdown_text
from sweepd_plugins.forges.rest import basic
from tests.support.daemon import wait_for
from tests.support.forges.gitea import GiteaProject
from tests.support.forges.watching import CONTEXT, Watcher
from tests.support.needs import need_program

SANDBOX = '[executors.untrusted]\ntype = "local"\nsandbox = true'


def logging_git(folder):
    """A `git` that notes its arguments, and the environment in which the daemon finds it."""
    folder.mkdir()
    script = f'#!/bin/sh\necho "$@" >> {folder}/arguments\nexec {shutil.which("git")} "$@"\n'
    (folder / "git").write_text(script)
    (folder / "git").chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def test_a_request_and_a_fork_outlive_a_crash_at_each_stage(gitea, tmp_path):
    need_program("bwrap")
    site, folder = GiteaProject(tmp_path / "site", gitea), tmp_path / "daemon"
    folder.mkdir()
    with Watcher(folder, site, site.clone_url, SANDBOX, logging_git(folder / "bin")) as watcher:
        watcher.watch(fork_executor="untrusted", interval=0.3)
        number, first = site.open_request(cost=110, files=watcher.held)
        wait_for(lambda: site.status(first, CONTEXT), "a pending status")
        watcher.restart().status(first, "Measuring")

        watcher.kill()  # while it builds, and it misses a push
        slow = site.push(number, 150, {"build.sh": "env; cat .git/config"})
        assert watcher.start().status(first, "Replaced")["state"] == "error"
        watcher.status(slow, "Measuring")
        site.spoil_token()
        watcher.gate.touch()
        wait_for(lambda: watcher.value("sweepd_forge_posts_pending") == 2, "the result")
        assert "revoked" in wait_for(lambda: watcher.trigger()["error"])

        watcher.kill()  # with the result unsent
        site.restore_token()
        assert watcher.start().status(slow)["state"] == "failure"
        assert "+50.0%" in watcher.comment(number)

        watcher.kill()  # and it misses an `accept` and the merge
        site.comment(number, "maintainer", "/sweepd accept")
        site.merge(number)
        assert watcher.start().status(slow, "Accepted by maintainer")["state"] == "success"

        spy = f"env; cat {site.token_file} {watcher.config}; echo I ran; exit 1"
        fork, unread = site.open_request(fork=True)
        watcher.status(unread, f"/sweepd run {unread}")
        site.comment(fork, "stranger", f"/sweepd run {unread}")
        site.comment(fork, "maintainer", f"/sweepd run {unread[:12]}")
        watcher.comment(fork, "Name the full id")

        watcher.kill()  # and the author pushes between the approval and the next look
        site.comment(fork, "maintainer", f"/sweepd run {unread}")
        spying = site.push(fork, 100, {"build.sh": spy})
        wait_for(lambda: site.api("GET", "pulls")[0]["head"]["sha"] == spying)
        watcher.start().comment(fork, f"`{unread}` was not run")
        assert watcher.status(unread)["state"] == "error" and len(watcher.runs()) == 2

        site.comment(fork, "maintainer", f"/sweepd run {spying}")
        wait_for(lambda: len(watcher.runs()) == 3, "the fork's run")
        assert watcher.restart().status(spying)["state"] == "failure"
        said = watcher.comment(fork, "I ran")
        assert "***" not in said and "forges.work" not in said

        fast = site.push(fork, 50, {"build.sh": ""})
        watcher.status(fast, "Awaits an approver")
        site.comment(fork, "maintainer", f"/sweepd run {fast}")
        assert watcher.status(fast)["state"] == "success"
        last = site.push(fork, 1)
        watcher.status(last, "Awaits an approver")

        watcher.kill()  # and it misses the closing
        site.close(fork)
        assert watcher.start().status(last)["description"] == "The request was closed"
        watcher.catch_up()
        assert "-50.0%" in watcher.comment(fork) and "accepted" in watcher.comment(number)
        assert [(run["build"], run["executor"]) for run in watcher.runs()] == [
            *((first, "local"), (slow, "local"), (spying, "untrusted"), (fast, "untrusted")),
        ]
        assert watcher.http.get("/sweeps/bench/history").status_code == 404
        token = gitea.tokens["bot"]
        assert "ls-remote" in (folder / "bin/arguments").read_text()
        assert watcher.holds_token(token) == []
        assert watcher.holds_token(basic("x-access-token", token).split()[1]) == []


def test_an_authors_text_makes_no_link_or_mention(gitea, tmp_path):
    site = GiteaProject(tmp_path, gitea)
    number, _ = site.open_request()
    names = [
        *("@maintainer", f"#{number}", f"!{number}", f"{site.repository}#{number}"),
        *("http://127.0.0.1/a", "www.example.com", "a@example.com", "[a](/b)", "![a](/b)"),
        *("<a href=/b>a</a>", "[[page]]", "``` @maintainer", "a | b\n@maintainer"),
    ]
    parts = [markdown_table(["name"], [[name] for name in names], ())]
    parts += [*map(markdown_text, names), markdown_log("\n".join(names))]
    html = site.render("\n\n".join(parts))
    assert html.count("<td>") == len(names) and re.findall(r"<(?:a|img) .*", html) == [], html
    assert site.render("@maintainer #1").count("<a ") == 2
