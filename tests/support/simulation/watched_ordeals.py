"""Triggers, history's checks and pull requests under random faults. A seed repeats it all.

Each ordeal raises `AssertionError` if anything was lost or recorded twice, and returns the faults.
"""

import contextlib
import json
import random
from datetime import timedelta

from tests.support.commits import Commits
from tests.support.simulation.forge import MemoryForge, MemorySite
from tests.support.simulation.ordeal import Faults, check_reports, check_run
from tests.support.simulation.world import World

MEASURED = """
command = ["measure"]
metrics.cost = { regex = 'cost=(\\d+)', better = "lower", exact = true }
"""


def _measure(run, task):
    return {"log": b"cost=" + (task.workdir / "cost").read_bytes(), "seconds": 0.1}


@contextlib.contextmanager
def _afflicted_world(folder, faults, script, forge=False):
    """Yields the world, its reporter's inbox and, if asked for, its forge's site."""
    random.seed(faults.chance.random())  # for the engine's jitter
    with World(folder, script) as world:
        services = [world.add_reporter()]
        if forge:
            services.append(MemorySite(world.folder / "site", world.clock))
            world.add_forge("work", MemoryForge(services[1]))
        faults.afflict(world, *services)
        yield world, *services
        check_reports(world, services[0])
        assert set(world.backend.starts().values()) == {1} and not world.backend.batches


def _wait_for_runs(world, sweep, count):
    sql = "SELECT count(*) FROM runs WHERE sweep = ? AND ended"
    world.run_until(lambda: world.db.one(sql, (sweep,))[0] >= count)


def _origins(world, sweep):
    return [run["origin"] for run in world.runs(sweep)]


def triggers(folder, seed, *, rate=0.08):
    """Each time of a schedule, and each change of a file, starts one run."""
    faults = Faults(random.Random(seed), rate)
    with _afflicted_world(folder, faults, lambda run, task: {}) as (world, _):
        first = world.clock.utc_now().replace(minute=0, second=0) + timedelta(days=1, hours=-3)
        times = [first.replace(microsecond=0) + timedelta(hours=hours) for hours in range(2)]
        schedule = f"0 {times[0].hour},{times[1].hour} * * *"
        command = "command = ['work']\n"
        world.write_file("inbox", "at first")
        world.watch("timed", command + f"triggers = [{{type = 'cron', schedule = '{schedule}'}}]")
        world.watch("fed", command + "triggers = [{type = 'files', paths = ['../inbox']}]")
        world.run_until(lambda: len(world.db.all("SELECT 1 FROM trigger_states")) == 2)
        for count, time in enumerate(times, start=1):
            world.clock.sleep((time - world.clock.utc_now()).total_seconds() - 1)
            world.write_file("inbox", "changed" + "!" * count)
            _wait_for_runs(world, "timed", count)
            _wait_for_runs(world, "fed", count)
        faults.end(world)
        due = [f"cron trigger: due at {time:%Y-%m-%d %H:%M} UTC" for time in times]
        assert _origins(world, "timed") == due
        assert _origins(world, "fed") == ["files trigger: files changed"] * len(times)
        for run in world.runs():
            check_run(world, run["id"])
    return faults


def _recorded_costs(world):
    rows = world.db.all(
        "SELECT v.run, v.json FROM history_values v JOIN history_series s ON s.id = v.series "
        "WHERE s.json ->> 'name' = 'cost' ORDER BY v.run"
    )
    return [(run, json.loads(values)) for run, values in rows]


def history_checks(folder, seed, *, rate=0.08):
    """A git trigger finds a regression, which is compared, bisected and reported once each."""
    faults = Faults(random.Random(seed), rate)
    with _afflicted_world(folder, faults, _measure) as (world, inbox):
        branch = Commits(world.folder)
        expected = branch.add(100)
        world.watch(
            "bench",
            MEASURED + "source = {git = '../repo', branch = 'main'}\nhistory.bisect = true\n"
            "triggers = [{type = 'git', interval = 5, backlog = 1}]",
        )
        _wait_for_runs(world, "bench", 1)
        expected += branch.add(100)
        _wait_for_runs(world, "bench", 2)
        _, culprit, last = branch.add(100, 150, 150)
        world.run_until(lambda: any(report.event == "worse" for report in inbox.reports))
        faults.end(world)
        runs = world.runs()
        assert [run["kind"] for run in runs[3:]] == ["compare", "bisect"]
        assert [run["build"] for run in runs[:3]] == [*expected, last]
        assert _recorded_costs(world) == [(1, [100]), (2, [100]), (3, [150])]
        worse = {each.id: each.details for each in inbox.reports if each.event == "worse"}
        assert [details["change"]["culprit"] for details in worse.values()] == [culprit]
    return faults


def pull_requests(folder, seed, *, rate=0.08):
    """Each head of a request is compared once, and a request gets one comment."""
    faults = Faults(random.Random(seed), rate)
    with _afflicted_world(folder, faults, _measure, forge=True) as (world, _, site):

        def state(head):
            return (site.status(head, "sweepd/bench") or {"state": "pending"})["state"]

        def wait_for_verdicts(*heads):
            world.run_until(lambda: not {"pending", "running"} & set(map(state, heads)))

        world.watch(
            "bench",
            MEASURED + f"source = {{git = '{site.commits.path}', branch = 'main'}}\n"
            f"[[triggers]]\ntype = 'pull-requests'\nforge = 'work'\ninterval = 5\n"
            f"repository = '{site.repository}'\ntrust_branches = true",
        )
        (slow, slow_head), (other, other_head) = (site.open_request(cost=n) for n in (150, 100))
        wait_for_verdicts(slow_head, other_head)
        mended_head = site.push(slow, 90)
        wait_for_verdicts(mended_head)
        faults.end(world)
        heads = [slow_head, other_head, mended_head]
        assert list(map(state, heads)) == ["failure", "success", "success"]
        assert sorted(run["build"] for run in world.runs()) == sorted(heads)
        assert [mended_head[:7] in comment for comment in site.bot_comments(slow)] == [True]
        assert len(site.bot_comments(other)) <= 1
    return faults
