"""A pipeline of three stages under random faults. A seed repeats it all."""

import itertools
import random
from pathlib import Path

from tests.support.simulation.ordeal import Faults, check_reports
from tests.support.simulation.world import World

PIPELINE = """
needs = ["double"]
cache = true

[stages.split]
command = ["split"]
outputs = ["chunks/*"]
cache = false

[stages.double]
command = ["double"]
matrix.chunk = { glob = "chunks/*", after = "split" }
outputs = ["twice"]
"""


class Commands:
    """Does what the stages' commands would: split into letters, double each, and join them."""

    def __init__(self, folder, seed):
        self.letters = {}
        """The input of each run."""
        self._folders = (folder / str(number) for number in itertools.count())
        self._seed = seed

    def __call__(self, run, task):
        chance = random.Random(f"{self._seed}/{run}/{task.index}")
        if task.attempt == 1 and chance.random() < 0.2:
            return {"outcome": "infra_failed"}
        outputs, given = next(self._folders), Path(task.env.get("SWEEPD_IN", ""))
        (outputs / "chunks").mkdir(parents=True)
        if task.argv[0] == "split":
            log = self.letters[run]
            for number, letter in enumerate(log):
                (outputs / f"chunks/{number}").write_text(letter)
        elif task.argv[0] == "double":
            log = (given / "split" / task.env["chunk"]).read_text() * 2
            (outputs / "twice").write_text(log)
        else:
            log = "".join(path.read_text() for path in sorted(given.glob("double/*/twice")))
        return {"outputs": outputs, "log": log.encode(), "seconds": chance.choice([0.1, 1.5])}


def pipeline(folder, seed, *, rate=0.08):
    """Each item runs once, on the right files, and an edit reruns only what it touches."""
    random.seed(seed)  # for the engine's jitter
    faults = Faults(random.Random(seed), rate)
    commands = Commands(Path(folder, "outputs"), seed)
    expected = {
        "abc": ["aa", "aabbcc", "abc", "bb", "cc"],
        "axc": ["aaxxcc", "axc", "xx"],
    }
    commands.letters = dict(enumerate(expected, start=1))
    with World(Path(folder, "world"), commands) as world:
        inbox = world.add_reporter()
        faults.afflict(world, inbox)
        for _ in expected:
            assert world.wait(world.submit(PIPELINE))["phase"] == "succeeded"
        faults.end(world)
        for run, letters in commands.letters.items():
            ran = world.executions(run, steps=True)
            logs = [each.fields["log"].decode() for each in ran if "log" in each.fields]
            assert sorted(logs) == expected[letters]
            rows = world.db.all("SELECT idx, number, outcome FROM attempts WHERE run = ?", (run,))
            attempts = [(*each.name[1:], each.fields["outcome"]) for each in ran]
            assert sorted(map(tuple, rows)) == sorted(attempts)
            counts = world.run(run)["counts"]
            assert (counts["total"], counts["succeeded"]) == (5, 5)
        assert set(world.backend.starts().values()) == {1} and not world.backend.batches
        check_reports(world, inbox)
    return faults
