"""`sweepd doctor` against a real Gitea, and its checks against the other forges' stand-ins."""

import pytest

from sweepd.engine.pulls.checkup import Checkup
from sweepd.engine.pulls.polling import poll
from sweepd.engine.services.clock import Clock
from sweepd.store.pull_requests import Place
from tests.support.daemon import Daemon
from tests.support.forges.fixtures import create_forge, gitea, no_pause_between_writes  # noqa: F401
from tests.support.forges.gitea import GiteaProject
from tests.support.forges.github import GitHubStandIn
from tests.support.forges.gitlab import GUEST, REPORTER, GitLabStandIn
from tests.support.forges.watching import SWEEP, toml


def test_the_documented_scopes_pass_and_each_lack_is_named(gitea, tmp_path):  # noqa: F811
    site = GiteaProject(tmp_path / "site", gitea)
    number, head = site.open_request()
    site.comment(number, "maintainer", "A test")
    (tmp_path / "daemon").mkdir()

    def use_token(scopes):
        made = gitea._run(
            *("admin", "user", "generate-access-token", "--username", "bot", "--raw"),
            *("--token-name", scopes, "--scopes", scopes),
        )
        site.token_file.write_text(made.split()[-1])

    with Daemon(tmp_path / "daemon", f"forges.work = {toml(site.config)}") as daemon:
        daemon.start()

        def faults(**more):
            place = {"forge": "work", "repository": site.repository, "git": site.clone_url}
            checks = daemon.post("/forges/check", place | more)
            return {each["name"]: each["status"] for each in checks if each["status"] != "ok"}

        keys = {"git": site.clone_url, "repository": site.repository}
        daemon.write("bench.toml", SWEEP.format(top="", tables="", keys="", **keys))
        use_token("write:repository,write:issue,read:user")
        assert faults() == {"writing": "warning"}
        assert not site.bot_comments(number)
        checks = daemon.json("doctor", "--sweep", "bench.toml", "--request", str(number))["checks"]
        passed = [each["name"] for each in checks if each["status"] == "ok"]
        names = ("token", "requests", "fetch", "status", "comment", "approvals")
        assert {f"forge {name}" for name in names} <= {*passed}
        assert site.status(head, "sweepd-doctor")["state"] == "success"
        [protection] = [each for each in checks if each["name"] == "forge protection"]
        assert protection["status"] == "warning" and "sweepd/bench" in protection["detail"]

        site.api("PUT", "collaborators/bot", permission="write")
        rule = {"enable_status_check": True, "status_check_contexts": ["sweepd/bench"]}
        site.api("POST", "branch_protections", rule_name="main", **rule)
        assert faults(sweep="bench") == {"writing": "warning"}
        assert "protection" in faults(sweep="other", branch="main")
        assert faults(request=number) == {"approvals": "failed"}
        use_token("read:repository,read:issue,read:user")
        assert faults(request=number) == {"status": "failed", "comment": "failed"}
        assert faults(git=site.clone_url.replace("engine", "other"))["fetch"] == "failed"
        site.spoil_token()
        assert faults() == {"token": "failed"}


def faults_of(site, number=1, branch=None):
    checkup = Checkup(create_forge(site.config), site.repository, has_approvers=False)
    checks = checkup.run(None, number, "bench", branch)
    return {each["name"]: each["detail"] for each in checks if each["status"] != "ok"}


def can_poll(site):
    place = Place("bench", "work", site.repository)
    return bool(poll(create_forge(site.config), Clock(), (), place, None, ()).open)


@pytest.mark.usefixtures("no_pause_between_writes")
@pytest.mark.parametrize("as_app", [False, True])
def test_each_permission_and_protection_on_github_is_tried(tmp_path, as_app):
    with GitHubStandIn(tmp_path, as_app) as site:
        site.comment(site.add_request("topic", "a" * 40), "maintainer", "A test")
        site.required_by_protection, site.required_by_ruleset = ["ci"], ["lint"]
        assert "protect the branch main, and name sweepd/bench" in faults_of(site)["protection"]
        for required in (site.required_by_protection, site.required_by_ruleset):
            site.required_by_protection.clear()
            required.append("sweepd/bench")
            assert faults_of(site) == {}
        assert [*faults_of(site, branch="stable")] == ["protection"]

        granted = site.permissions
        for permission, check in {
            "metadata:read": "approvals",
            "pull_requests:read": "requests",
            "pull_requests:write": "comment",
            "statuses:write": "status",
            "contents:read": "merge checks",
        }.items():
            site.permissions = granted - {permission}
            assert "403" in faults_of(site)[check]
        assert can_poll(site)
        site.requests.clear()
        assert "merge checks" in faults_of(site, None)


def test_each_setting_and_role_on_gitlab_is_tried(tmp_path):
    with GitLabStandIn(tmp_path) as site:
        site.comment(site.add_request("topic", "a" * 40), "maintainer", "A test")
        site.settings["allow_merge_on_skipped_pipeline"] = True
        said = faults_of(site, None)["protection"]
        assert all(fix in said for fix in ("must succeed", "Skipped", "merge request pipelines"))

        site.settings = dict(zip(site.settings, (True, False), strict=True))
        site.add_job(site.start_pipeline(1, "merge"), "wait for sweepd/bench")
        train = site.start_pipeline(1, "train")
        site.add_job(train, "wait for sweepd/other")
        job = site.add_job(train, "wait for sweepd/bench", allow_failure=True)
        assert f"pipeline {train} can pass" in faults_of(site)["protection"]
        job["allow_failure"] = False
        assert faults_of(site) == {}
        assert site.job(train, "sweepd-doctor")["state"] == "success"
        tried = {call.handler for call in site.calls}
        assert {route[2] for route in site.routes} - tried == {"editor"}

        site.has_ci = False
        assert "403" in faults_of(site)["merge checks"] and can_poll(site)
        site.has_ci, site.scope = True, "read_api"
        assert [*faults_of(site)] == ["status", "comment"]
        site.scope, site.role = "api", REPORTER
        assert [*faults_of(site)] == ["status"]
        site.role = GUEST
        assert "requests" in faults_of(site)
