"""Which series /metrics has, and for how long."""

import pytest

from sweepd.engine.reports.result_gauges import MAX_SERIES
from sweepd.engine.reports.summaries import MAX_UNWATCHED, UNWATCHED_SECONDS
from sweepd.plugin import Gauge
from sweepd.store import summaries
from tests.support.prometheus import samples

RANKED = """
    command = ["compress"]
    cache = true
    matrix.job = ['a "quoted" \\ name']
    candidates.level = [3, 1]
    metrics.size = { regex = 'size=(\\d+)', unit = "kB", better = "lower" }
    triggers = [{ type = "cron", schedule = "@yearly" }]
"""


def by(label, series):
    return {labels[label]: value for labels, value in series if value}


@pytest.fixture
def script():
    def run_command(run, task):
        build = task.env.get("SWEEPD_BUILD")
        return {
            "outcome": "failed" if build == "broken" else "succeeded",
            "seconds": 300 if task.argv[0] == "sleep" else 0.01,
            "log": f"size={task.env.get('level')}0 t={task.env.get('scale')}{build}".encode(),
            "cpu_time": 1.0,
        }

    return run_command


def test_counts_follow_the_runs_and_outlive_a_restart(service):
    for build in ("v1", "v1"):
        service.run(RANKED, build=build)
    succeeded = service.value("sweepd_sweep_last_success_timestamp_seconds")
    service.run(RANKED, build="broken")
    held = service.submit('command = ["sleep", "300"]\nmatrix.n = [1, 2, 3]\nparallelism = 1', "b")
    service.world.run_until(lambda: service.world.run(held)["counts"]["running"])
    assert by("outcome", service.series("sweepd_attempts_total")) == {"succeeded": 2, "failed": 2}
    assert service.value("sweepd_cache_hits_total") == 2
    service.restart()
    assert by("phase", service.series("sweepd_runs")) == {"succeeded": 2, "failed": 1, "running": 1}
    items = {"succeeded": 4, "failed": 2, "running": 1, "queued": 2}
    assert by("phase", service.series("sweepd_items")) == items
    assert service.value("sweepd_sweep_last_run_failed") == 1
    assert service.value("sweepd_sweep_last_success_timestamp_seconds") == succeeded
    assert service.series("sweepd_result") == []


def test_series_do_not_grow_with_builds_and_go_with_their_sweep(service):
    def identities():
        found = samples(service.exposition())
        return sorted((name, sorted(own.items())) for name in found for own, _ in found[name])

    path = service.drop("compress", RANKED)
    service.run_named("compress", build="first")
    assert service.series("sweepd_best")
    before = identities()
    for run in [service.post("/runs", {"sweep": "compress", "build": f"{n}"}) for n in range(20)]:
        service.wait(run["id"])
    assert identities() == before
    service.remove(path)
    assert "compress" not in service.exposition()


def test_a_wide_sweep_is_capped_with_its_objective_first(service):
    service.run('command = ["true"]\nmatrix.n = { range = [1, 300] }')
    assert service.value("sweepd_results_truncated") == 1
    assert len(service.series("sweepd_result")) == MAX_SERIES
    assert len(service.series("sweepd_result", metric="wall_time")) == 300


def test_overrides_are_labels_and_comparisons_are_not_results(service):
    text = """
        command = ["measure"]
        vars.scale = 1
        metrics.t = { regex = 't=(\\d+)', unit = "s" }
    """
    service.run(text, build="0", set={"scale": "2"})
    assert service.run(text, mode="compare", base="0", build="5")["phase"] == "succeeded"
    [(labels, value)] = service.series("sweepd_result", metric="t")
    assert (labels["scale"], value) == ("2", 20)


def test_sweeps_from_elsewhere_are_bounded_in_age_and_number(service):
    def shown_after_storing(ages):
        now = service.world.clock.time()
        for name, age in ages.items():
            gauge = Gauge("sweepd_sweep_last_run_failed", "", {"sweep": name}, 1)
            latest = summaries.Latest(name, now - age, None, watched=False)
            summaries.save_latest(service.world.engine.db, latest, [gauge])
        return set(by("sweep", service.restart().series("sweepd_sweep_last_run_failed")))

    assert shown_after_storing({"old": UNWATCHED_SECONDS + 1, "day": 86400}) == {"day"}
    many = {f"s{n}": n for n in range(MAX_UNWATCHED)}
    assert shown_after_storing(many) == set(many)
