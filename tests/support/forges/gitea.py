"""A real Gitea on loopback, and a private repository on it."""

import getpass
import itertools
import subprocess
import time

import httpx

from tests.support.daemon import wait_for
from tests.support.forges.people import Project
from tests.support.needs import need_program
from tests.support.servers import Server

ACCOUNTS = ("maintainer", "bot", "stranger")
_repositories = itertools.count(1)


class GiteaServer(Server):
    ready_path = "/api/v1/version"

    def __init__(self, folder):
        super().__init__(folder)
        config = folder / "app.ini"
        self._gitea = [need_program("gitea"), "--work-path", str(folder), "--config", str(config)]
        folder.mkdir(parents=True, exist_ok=True)
        config.write_text(f"""
RUN_USER = {getpass.getuser()}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {self.address.partition(":")[2]}
ROOT_URL = {self.url}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
""")
        self._run("migrate")
        self.tokens = {name: self._add_account(name) for name in ACCOUNTS}

    def _run(self, *arguments):
        return subprocess.check_output([*self._gitea, *arguments], text=True)

    def _add_account(self, name):
        made = self._run(
            *("admin", "user", "create", "--username", name, "--email", f"{name}@example.com"),
            *("--random-password", "--must-change-password=false", "--access-token"),
            *("--access-token-scopes", "all"),
        )
        return next(line for line in made.splitlines() if "Access token" in line).split()[-1]

    def command(self):
        return [*self._gitea, "web"]

    def calls(self):
        """The API requests that it has answered, as its log has them."""
        lines = (self.folder / "server.log").read_text().splitlines()
        return [line for line in lines if "completed" in line and " /api/v1/" in line]


class GiteaProject(Project):
    """The stranger may read it, and so fork it."""

    def __init__(self, folder, server):
        super().__init__(folder)
        self.server, self._name = server, f"engine-{next(_repositories)}"
        self.repository = f"maintainer/{self._name}"
        self.clone_url = f"{server.url}/{self.repository}.git"
        self._http = httpx.Client(base_url=f"{server.url}/api/v1", trust_env=False, timeout=120)
        self._has_fork = False
        self.restore_token()
        self.api("POST", "/user/repos", name=self._name, private=True, default_branch="main")
        self.api("PUT", "collaborators/bot", permission="admin")
        self.api("PUT", "collaborators/stranger", permission="read")
        self._publish("main", fork=False)
        wait_for(lambda: not self.api("GET", f"/repos/{self.repository}")["empty"], "the push")
        self.config = {"type": "gitea", "url": server.url, "token": {"file": str(self.token_file)}}

    def restore_token(self):
        self.token_file.write_text(self.server.tokens["bot"] + "\n")

    def _call(self, method, path, by="maintainer", **body):
        url = path if path.startswith("/") else f"/repos/{self.repository}/{path}"
        headers = {"Authorization": f"token {self.server.tokens[by]}"}
        return self._http.request(method, url, headers=headers, json=body or None)

    def api(self, method, path, by="maintainer", **body):
        reply = self._call(method, path, by, **body)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def render(self, text):
        """As a comment on this repository."""
        body = {"Text": text, "Mode": "comment", "Context": f"/{self.repository}"}
        return self._call("POST", "/markdown", **body).raise_for_status().text

    def push_url(self, owner="maintainer"):
        site = f"http://{owner}:{self.server.tokens[owner]}@{self.server.address}"
        return f"{site}/{owner}/{self._name}.git"

    def _publish(self, branch, fork):
        url = self.push_url("stranger" if fork else "maintainer")
        self.git("push", "--quiet", "--force", url, branch)

    def _open(self, branch, fork, title="A change"):
        if fork and not self._has_fork:
            self._has_fork = wait_for(
                lambda: self._call("POST", "forks", "stranger", name=self._name).is_success
            )
        self._publish(branch, fork)
        return self.propose(branch, fork, title)

    def propose(self, branch, fork, title):
        by, head = ("stranger", f"stranger:{branch}") if fork else ("maintainer", branch)

        def opened():  # Gitea learns of a pushed branch a moment later
            reply = self._call("POST", "pulls", by, base="main", head=head, title=title)
            return reply.is_success and reply.json()["number"]

        return wait_for(opened, "the request")

    def merge(self, number):
        wait_for(lambda: self._call("POST", f"pulls/{number}/merge", Do="merge").is_success)
        return self.api("GET", "branches/main")["commit"]["id"]

    def close(self, number):
        self.api("PATCH", f"pulls/{number}", state="closed")

    def comment(self, number, author, body):
        return self.api("POST", f"issues/{number}/comments", author, body=body)["id"]

    def edit_comment(self, number, comment, body):
        time.sleep(1.1)
        self.api("PATCH", f"issues/comments/{comment}", body=body)

    def delete_comment(self, number, comment):
        self.api("DELETE", f"issues/comments/{comment}")

    def bot_comments(self, number):
        found = self.api("GET", f"issues/{number}/comments")
        return [each["body"] for each in found if each["user"]["login"] == "bot"]

    def status(self, commit, context):
        found = self.api("GET", f"commits/{commit}/status")["statuses"] or ()
        return next(({**s, "state": s["status"]} for s in found if s["context"] == context), None)
