"""A daemon that watches a forge's pull requests."""

import json

from tests.support.daemon import wait_for
from tests.support.live_folder import files_holding
from tests.support.service import Service

CONTEXT = "sweepd/bench"
# A commit with a file `hold` waits in its build until the test lets it go.
SWEEP = """
script = 'echo "cost=$(cat built)"'
{top}
[source]
git = "{git}"
branch = "main"
[steps]
build = '''
while [ -e hold ] && [ ! -e "$(cat hold)" ]; do sleep 0.05; done
test ! -e build.sh || sh build.sh
cp cost built'''
[metrics.cost]
regex = 'cost=(\\S+)'
better = "lower"
exact = true
{tables}
[[triggers]]
type = "pull-requests"
forge = "work"
repository = "{repository}"
{keys}
"""


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


class Watcher(Service):
    def __init__(self, folder, site, git=None, config="", env=None):
        assert site.config["url"].startswith("http://127.0.0.1:")
        self.site, self._git = site, git or site.commits.path
        super().__init__(folder, f"forges.work = {toml(site.config)}\n{config}", env)
        self.gate = self.folder / "gate"
        self.held = {"hold": str(self.gate)}
        """The files of a commit whose build waits for `gate`."""

    def watch(self, top="", tables="", **keys):
        lines = (f"{key} = {toml(value)}" for key, value in ({"interval": 0.1} | keys).items())
        text = SWEEP.format(
            git=self._git,
            repository=self.site.repository,
            top=top,
            tables=tables,
            keys="\n".join(lines),
        )
        self.drop("bench", text)
        if not self.process:
            self.start()
        wait_for(lambda: (each := self.trigger()) and (each["next_poll"] or each["error"]))
        return self

    def trigger(self):
        listed = [each for sweep in self.get("/sweeps") for each in sweep["triggers"]]
        return next((each for each in listed if each["type"] == "pull-requests"), None)

    def catch_up(self):
        """Until the forge has been looked at anew, and has all that it is owed."""
        for _ in range(2):
            last = self.trigger()["next_poll"]
            wait_for(lambda last=last: self.trigger()["next_poll"] != last, "a poll")
        wait_for(lambda: self.value("sweepd_forge_posts_pending") == 0, "the posts")

    def status(self, commit, says=""):
        """Waits for a status that says so or, by default, for one that has ended."""

        def fitting():
            status = self.site.status(commit, CONTEXT) or {"state": "pending", "description": ""}
            has_ended = status["state"] not in ("pending", "running")
            fits = says in status["description"] if says else has_ended
            return fits and status

        try:
            return wait_for(fitting, f"a status of {commit}", 60)
        except AssertionError as error:
            last = self.site.status(commit, CONTEXT)
            raise AssertionError(f"{error}: {last}\n{self.log()}") from None

    def comment(self, number, says=""):
        """Waits for the one comment to say so."""
        wait_for(lambda: says in "".join(self.site.bot_comments(number)), f"{says!r}", 60)
        [body] = self.site.bot_comments(number)
        return body

    def holds_token(self, token):
        """The files of the daemon's in which it is found."""
        return files_holding(self.folder, token)
