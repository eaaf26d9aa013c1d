"""`sweepd doctor` against a real Gitea."""

from tests.support.daemon import Daemon
from tests.support.forges.fixtures import gitea  # noqa: F401
from tests.support.forges.gitea import GiteaProject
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

        site.api("PUT", "collaborators/bot", permission="write")
        assert faults(request=number) == {"approvals": "failed"}
        use_token("read:repository,read:issue,read:user")
        assert faults(request=number) == {"status": "failed", "comment": "failed"}
        assert faults(git=site.clone_url.replace("engine", "other"))["fetch"] == "failed"
        site.spoil_token()
        assert faults() == {"token": "failed"}
