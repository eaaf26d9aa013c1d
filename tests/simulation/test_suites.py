"""How a suite's items are packed into jobs, and that faults in those lose and repeat nothing."""

import itertools
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from sweepd.engine.runs.suites import packing
from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.base.errors import Refused
from sweepd.model.sweep.suite import LIST_FILE
from tests.support.commits import Commits
from tests.support.listed_harness import HARNESS
from tests.support.simulation.ordeal import Faults
from tests.support.simulation.world import World

COMPARE = {"mode": "compare", "base": "old", "build": "new"}
SOURCE = "source.git = 'repo'\n"


@pytest.fixture(autouse=True)
def _readable_requests(monkeypatch):
    monkeypatch.setitem(installed_plugins().harnesses.items, HARNESS.name, HARNESS)
    monkeypatch.setattr(packing, "driver_command", lambda request, _: [json.dumps(request)])


def groups_of(task):
    return json.loads(task.argv[0])["groups"]


def identity(item):
    return item["benchmark"], item["repetition"], item["env"]["SWEEPD_BUILD"]


class SuiteWorld(World):
    """Its drivers take a second for each group, and die when they come to the one named `fatal`."""

    def __init__(self, folder, names="abcde", **options):
        super().__init__(folder, self._script, **options)
        self._names, self._observe = names, self.backend.observe
        self.backend.observe = self._observe_with_results

    def suite(self, keys="", **options):
        text = f"suite = {{ harness = 'listed', paths = ['suite'] }}\n{keys}"
        return self._admit(text, f"{self.folder}/suite.toml", options)

    def _script(self, run, task):
        if task.index < 0:
            Path(task.env["SWEEPD_BUILT"], LIST_FILE).write_text("\n".join(self._names))
            return {}
        names = [group[0]["benchmark"] for group in groups_of(task)]
        if "fatal" in names:
            return {"seconds": names.index("fatal") + 0.5, "outcome": "failed", "exit_code": 137}
        return {"seconds": len(names) + 0.01}

    def measured_by(self, job):
        return [item for group in groups_of(job.task)[: int(job.end - job.start)] for item in group]

    def measured(self):
        return Counter(
            identity(item) for job in self.executions() for item in self.measured_by(job)
        )

    def _observe_with_results(self, batch, position):
        observations = self._observe(batch, position)
        job = self.backend.batches[batch.name].executions.get(position)
        for seen in observations:
            if seen.state == "ended" and job.task.index >= 0:
                seen.outputs = Path(tempfile.mkdtemp(dir=self.folder / "state"))
                lines = [json.dumps(_result(item)) for item in self.measured_by(job)]
                (seen.outputs / "results").write_text("\n".join([*lines, '{"position": 0, "sta']))
        return observations


def _result(item):
    noise = random.Random(repr(identity(item))).uniform(1, 1.001)
    time = {"name": "time", "unit": "seconds", "better": "lower"}
    time["value"] = noise * float(item["env"].get("cost", 1))
    return {"position": item["position"], "status": "ok", "metrics": [time], "log": "measured"}


def successes(world, run):
    return Counter(
        (item["params"]["benchmark"], item["repetition"], item["build"] or "")
        for item in world.items(run)
        for attempt in item["attempts"]
        if attempt["outcome"] == "succeeded"
    )


def check_each_is_measured_and_recorded_once(world, run):
    assert world.measured() == successes(world, run)
    assert set(world.measured().values()) <= {1}
    assert set(world.backend.starts().values()) <= {1}
    assert not world.backend.batches
    phases, counts = Counter(item["phase"] for item in world.items(run)), world.run(run)["counts"]
    assert phases == +Counter({n: counts[n] for n in ("succeeded", "failed", "cancelled")})
    assert counts["running"] == counts["queued"] == 0


def test_a_round_takes_one_job_for_each_slot_and_each_job_few_repetitions(tmp_path):
    with SuiteWorld(tmp_path, slots=3) as world:
        run = world.suite("repetitions = 3")
        assert world.wait(run)["counts"]["succeeded"] == 15
        jobs = world.executions()
        repetitions = [{item["repetition"] for item in world.measured_by(job)} for job in jobs]
        assert repetitions == [{0}, {1}, {2}]
        assert len({job.start for job in jobs}) == 1
        assert {m["name"] for item in world.items(run) for m in item["metrics"]} == {"time"}


@pytest.mark.parametrize(("executor", "hosts"), [("lab", "aabb"), ("remote", "")])
def test_pairs_stay_whole_as_a_round_spreads_over_hosts(tmp_path, executor, hosts):
    old, new = Commits(tmp_path).add(1, 2)
    with SuiteWorld(tmp_path, "abcdefghi") as world:
        run = world.suite(SOURCE, mode="compare", base=old, build=new, executor=executor)
        assert world.wait(run)["phase"] == "succeeded"
        check_each_is_measured_and_recorded_once(world, run)
        jobs = world.executions()
        assert "".join(sorted(job.host for job in jobs[:4])) == hosts
        assert jobs[3].start < jobs[0].end
        sizes = [len(groups_of(job.task)) for job in jobs[:4]]
        assert max(sizes) - min(sizes) <= 1
        for job in jobs:
            assert len(job.task.checkouts) == 2
            for first, second in groups_of(job.task):
                assert identity(first)[:2] == identity(second)[:2]
                assert {identity(first)[2], identity(second)[2]} == {old, new}


@pytest.mark.parametrize(
    ("keys", "down", "hosts"), [("exclusive = true", "", "ab"), ("", "a", "bb")]
)
def test_a_round_is_shared_only_among_the_slots_that_it_can_have(tmp_path, keys, down, hosts):
    Commits(tmp_path).add(1)
    with SuiteWorld(tmp_path, "abcdefgh") as world:
        world.backend.hosts_down = set(down)
        world.wait(world.suite(SOURCE + keys, executor="lab"))
        shares = sorted((job.host, len(groups_of(job.task))) for job in world.executions())
        assert shares == [(host, 4) for host in hosts]


def test_the_candidates_of_a_turn_share_a_job(tmp_path):
    with SuiteWorld(tmp_path, slots=4) as world:
        run = world.suite("candidates.cost = [1, 2, 3]\nrace.max_runs = 9\nrepetitions = 3")
        assert world.wait(run)["phase"] == "succeeded"
        turns = [Counter(identity(i) for i in world.measured_by(job)) for job in world.executions()]
        assert len(turns) == 4 and {count for each in turns for count in each.values()} == {3}


def test_a_gate_on_a_metric_that_no_benchmark_gives_does_not_pass(tmp_path):
    with SuiteWorld(tmp_path) as world:
        run = world.wait(world.suite("metrics.tiem.gate = true", **COMPARE))
    assert run["phase"] == "failed" and "did you mean 'time'?" in run["reason"]


def test_no_job_is_larger_than_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("sweepd.engine.runs.scheduler.MAX_TASKS_IN_A_JOB", 4)
    with SuiteWorld(tmp_path, "abcdefghijkl") as world:
        world.wait(run := world.suite("compare.max_pairs = 2", **COMPARE))
        check_each_is_measured_and_recorded_once(world, run)
        assert {len(group) for job in world.executions() for group in groups_of(job.task)} == {2}
        assert max(len(world.measured_by(job)) for job in world.executions()) == 4


def test_a_driver_that_dies_costs_only_the_pair_that_it_was_at(tmp_path):
    with SuiteWorld(tmp_path, ["a", "fatal", "b", "c"], slots=1) as world:
        world.wait(run := world.suite("compare.max_pairs = 1", **COMPARE))
        check_each_is_measured_and_recorded_once(world, run)
        for item in world.items(run):
            is_fatal = item["params"]["benchmark"] == "fatal"
            outcomes = [attempt["outcome"] for attempt in item["attempts"]]
            assert outcomes == (["infra_failed"] * 4 if is_fatal else ["succeeded"])
        assert {len(group) for job in world.executions() for group in groups_of(job.task)} == {2}


@pytest.mark.parametrize("blow", ["cancel", "power cut"])
def test_what_a_job_had_finished_when_it_was_stopped_is_kept(tmp_path, blow):
    with SuiteWorld(tmp_path, "abcdefgh", slots=1) as world:
        run = world.suite()
        world.run_until(world.executions)
        world.skip(3.2)
        if blow == "cancel":
            world.cancel(run)
        else:
            world.backend.cut_power()
            world.restart()
        counts = world.wait(run)["counts"]
        check_each_is_measured_and_recorded_once(world, run)
        assert (counts["succeeded"], counts["cancelled"]) == (
            (3, 5) if blow == "cancel" else (8, 0)
        )


def ordeal(folder, faults, cancel_after=None):
    with SuiteWorld(folder, "abc") as world:
        run = world.suite("compare.max_pairs = 2", **COMPARE)
        world.run_until(lambda: len(world.executions(steps=True)) == 2)
        faults.afflict(world)
        if cancel_after:
            world.run_until(world.executions)
            world.run_for(cancel_after)
            world.cancel(run)
        world.settle()
        faults.end(world)
        check_each_is_measured_and_recorded_once(world, run)
        return world.run(run)


def test_a_crash_at_a_commit_or_a_backend_call(tmp_path):
    whole = ordeal(tmp_path / "whole", faults := Faults(random.Random(0), 0))
    assert whole["counts"]["succeeded"] >= 6 and faults.moments > 30
    for moment in range(1, faults.moments + 1, 7):
        run = ordeal(tmp_path / str(moment), Faults(random.Random(0), 0, crash_at=moment))
        assert (run["phase"], run["counts"]) == (whole["phase"], whole["counts"])


@pytest.mark.parametrize(("seed", "cancel_after"), [*itertools.product(range(3), [None, 1.3])])
def test_crashes_with_lost_doubled_and_late_replies(tmp_path, seed, cancel_after):
    random.seed(seed)
    ordeal(tmp_path, faults := Faults(random.Random(seed), 0.08), cancel_after)
    assert faults.counts["crashes"]


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ("executor = 'remote'", "source: a suite needs it on the executor 'remote'"),
        (SOURCE + "executor = 'lab'\nssh.hosts = ['${{ build }}']", "in one job on one machine"),
        ("compare.duet = true", "duet: a suite's builds already take turns"),
    ],
)
def test_what_cannot_keep_a_pair_together_is_refused_at_once(tmp_path, keys, fault):
    old, new = Commits(tmp_path).add(1, 2)
    with SuiteWorld(tmp_path) as world, pytest.raises(Refused, match=fault):
        world.suite(keys, mode="compare", base=old, build=new)
