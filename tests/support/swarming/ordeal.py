"""A sweep on a Swarming that fails in every way, under a daemon that is killed twice."""

import itertools
import random
import shlex
import time
from collections import Counter

from tests.support.daemon import Daemon, wait_for
from tests.support.live_folder import paths_in
from tests.support.swarming.auth import Issuer, LocalAuth
from tests.support.swarming.server import Swarming

CALL_FAULTS = ["lost reply", "lost request", "cut short", "bare 404", "bare 503", 13, "old token"]
CALL_FAULT_RATE = 0.1
BOT_DEATH_RATE = EXPIRY_RATE = 0.05

SWEEP = """
executor = "swarming"
script = '''
echo "$n $SWEEPD_ATTEMPT" >> {journal}
echo "square=$((n * n))"
[ ! -e {doomed}/"$SWARMING_TASK_ID" ] || {{ rm {doomed}/"$SWARMING_TASK_ID"; sleep 600; }}
'''
matrix.n = {{ range = [0, {last}] }}
metrics.square.regex = 'square=(\\d+)'
retry.expired = 3
"""


class Ordeal:
    def __init__(self, folder, size, seed=0):
        self.folder, self.size, self.seed = folder, size, seed
        self.journal, self.doomed = folder / "journal", folder / "doomed"
        self.faults = Counter()
        self.fates = {}
        """The outcome that each task must have, by its id."""

    def run(self):
        """Returns the figures, once everything has been checked."""
        self.doomed.mkdir(parents=True)
        issuer = Issuer()
        with Swarming(self.folder / "server", issuer=issuer) as server, LocalAuth(issuer) as auth:
            self._arm(server)
            env = {"LUCI_CONTEXT": str(auth.write_context(self.folder / "context.json"))}
            with Daemon(self.folder / "daemon", server.config_toml(), env).start() as daemon:
                record = self._sweep(server, daemon)
                self._check(server, record, daemon.items(record["id"]))
                wait_for(lambda: not paths_in(daemon.state, "sweepd-1-*"), "the clean-up")
            return {"tasks": len(server.tasks), "calls": server.calls, "faults": self.faults}

    def _arm(self, server):
        chance, call_faults = random.Random(self.seed), itertools.cycle(CALL_FAULTS)

        def pick_fault(method):
            if chance.random() >= CALL_FAULT_RATE:
                return None
            self.faults[fault := next(call_faults)] += 1
            return server.issuer.expire_all() if fault == "old token" else fault

        def choose_fate(task):
            item, attempt = identity(task)
            # By item, so that the order of arrival does not matter. No item runs out of retries.
            draw = random.Random(f"{self.seed} {item} {attempt}").random() if attempt < 3 else 1
            self.fates[task.id] = "succeeded"
            if draw < BOT_DEATH_RATE:
                (marker := self.doomed / task.id).touch()
                task.dies_when = lambda task: not marker.exists()
                self.fates[task.id] = "infra_failed"
                self.faults["bot death"] += 1
            elif draw < BOT_DEATH_RATE + EXPIRY_RATE:
                task.expires_now = True
                self.fates[task.id] = "expired"
                self.faults["expiry"] += 1

        server.pick_fault, server.scheduler.on_new_task = pick_fault, choose_fate

    def _sweep(self, server, daemon):
        paths = {"journal": shlex.quote(str(self.journal)), "doomed": shlex.quote(str(self.doomed))}
        # Each kill comes from within a call, so that it finds the daemon in the middle of its work.
        self._kill_during(server, daemon, "NewTask", self.size // 3)
        self._kill_during(server, daemon, "GetStdout", self.size // 2)
        run = daemon.submit(SWEEP.format(last=self.size - 1, **paths))
        patience = 240 + self.size
        for is_last in False, True:
            daemon.process.wait(patience)
            daemon.start(wait=is_last)
        return daemon.wait(run, patience)

    def _kill_during(self, server, daemon, method, number):
        serve, calls = getattr(server.api, method), itertools.count(1)

        def serve_and_kill(request):
            reply = serve(request)
            if next(calls) == number:
                daemon.process.kill()
                self.faults["daemon killed"] += 1
                # No reply may reach a daemon that has yet to die.
                time.sleep(0.1)
            return reply

        setattr(server.api, method, serve_and_kill)

    def _check(self, server, record, items):
        assert server.invalid == []
        assert (record["phase"], record["counts"]["succeeded"]) == ("succeeded", self.size), record
        assert [item["index"] for item in items] == list(range(self.size))
        attempts = [
            ((item["index"], attempt["number"]), attempt["external_id"], attempt["outcome"])
            for item in items
            for attempt in item["attempts"]
        ]
        tasks = [(identity(task), task.id, self.fates[task.id]) for task in server.tasks]
        assert attempts == sorted(tasks), "each attempt is one task, and has that task's outcome"
        executions = [
            tuple(map(int, line.split())) for line in self.journal.read_text().splitlines()
        ]
        assert sorted(executions) == [key for key, _, outcome in attempts if outcome != "expired"]
        for item in items:
            assert [each["outcome"] for each in item["attempts"]].count("succeeded") == 1
            squares = [each["value"] for each in item["metrics"] if each["name"] == "square"]
            assert squares == [item["index"] ** 2]


def identity(task):
    return int(*task.tagged("sweepd_item")), int(*task.tagged("sweepd_attempt"))
