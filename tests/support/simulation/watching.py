"""A simulated engine that watches the pull requests of a forge in memory."""

import functools

from sweepd.engine.history.views import changes_view
from sweepd.engine.watch.triggers import Triggers
from sweepd.store import outbox
from tests.support.forges.watching import CONTEXT, toml
from tests.support.simulation.forge import MemoryForge, MemorySite

SWEEP = """
command = ["work"]
source = {{ git = "{git}", branch = "main" }}
metrics.cost = {{ regex = 'cost=(\\S+)', better = "lower", exact = true }}
{top}
[[triggers]]
type = "pull-requests"
forge = "work"
repository = "{repository}"
{keys}
"""
HELD = {"hold": ""}
"""The files of a commit whose work does not end until `Watcher.release`."""
_HOLD_SECONDS = 1e6


class Watcher:
    """A commit's work reports its file `cost`, and fails if that says `broken`."""

    def __init__(self, world):
        self.world, self.site = world, MemorySite(world.folder / "site", world.clock)
        self.is_holding = True
        self.more_output = lambda commit, task: ""
        self._files = functools.cache(self._read_files)
        world.backend.script = self._work
        world.add_forge("work", MemoryForge(self.site))

    def _read_files(self, commit):
        names = self.site.git("ls-tree", "--name-only", commit).split()
        return self.site.git("show", f"{commit}:cost"), "hold" in names

    def _work(self, run, task):
        commit = task.env["SWEEPD_BUILD"]
        cost, is_held = self._files(commit)
        ending = {"outcome": "failed", "exit_code": 1} if cost == "broken" else {}
        seconds = _HOLD_SECONDS if is_held and self.is_holding else 1
        log = f"cost={cost}\n{self.more_output(commit, task)}"
        return {"seconds": seconds, "log": log.encode(), **ending}

    def release(self):
        self.is_holding, now = False, self.world.clock.time()
        for execution in self.world.backend.executions:
            if execution.end > now + _HOLD_SECONDS / 2:
                execution.start, execution.end = min(execution.start, now), now

    def watch(self, top="", **keys):
        keys = {"interval": 5, "trust_branches": True} | keys
        text = SWEEP.format(
            git=self.site.commits.path,
            repository=self.site.repository,
            top=top,
            keys="\n".join(f"{key} = {toml(value)}" for key, value in keys.items()),
        )
        self.world.watch("bench", text)
        self.world.run_until(
            lambda: (armed := self.trigger()) and armed.file.text == text and armed.again_at, 60
        )
        return self

    def restart(self):
        self.world.restart()
        return self

    def trigger(self):
        armed = self.world.engine.reconciler(Triggers).armed
        return next((armed[key] for key in armed if key.type == "pull-requests"), None)

    def posts_pending(self):
        return outbox.pending(self.world.db, "forge").get("work", 0)

    def changes(self):
        return changes_view(self.world.db, "bench")

    def catch_up(self):
        """Run until the forge has been polled anew, and has all that it is owed."""
        self.world.run_for(11)
        self.world.run_until(lambda: not self.posts_pending())

    def status(self, commit, says=""):
        """Run until a commit's status says so or, by default, until it has ended."""

        def fitting():
            status = self.site.status(commit, CONTEXT) or {"state": "pending", "description": ""}
            has_ended = status["state"] not in ("pending", "running")
            return (says in status["description"] if says else has_ended) and status

        try:
            return self.world.run_until(fitting, 900)
        except AssertionError as error:
            raise AssertionError(f"{error}: {self.site.status(commit, CONTEXT)}") from None

    def comment(self, number, says=""):
        """Run until a request's one comment says so."""
        self.world.run_until(lambda: any(says in c for c in self.site.bot_comments(number)), 900)
        [body] = self.site.bot_comments(number)
        return body
