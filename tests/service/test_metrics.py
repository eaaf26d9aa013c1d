import contextlib
import json
import re
import time
from pathlib import Path

from sweepd.engine.reports.result_gauges import MAX_SERIES
from sweepd.engine.reports.summaries import MAX_UNWATCHED, UNWATCHED_SECONDS
from sweepd.plugin import Gauge
from sweepd.store import summaries
from sweepd.store.database import open_for_writing
from tests.support.daemon import wait_for
from tests.support.prometheus import Prometheus, promtool, samples
from tests.support.servers import free_port
from tests.support.service import Service
from tests.support.swarming.server import Swarming

ROOT = Path(__file__).parents[2]
RANKED = """
    script = 'echo "size=$((level * 10))"; [ "$SWEEPD_BUILD" != broken ]'
    cache = true
    matrix.job = ['a "quoted" \\ name']
    candidates.level = [3, 1]
    metrics.size = { regex = 'size=(\\d+)', unit = "kB", better = "lower" }
    triggers = [{ type = "cron", schedule = "@yearly" }]
"""


def by(label, series):
    return {labels[label]: value for labels, value in series if value}


def test_prometheus_scrapes_results_and_answers_the_dashboard(tmp_path, receiver):
    address = f"127.0.0.1:{free_port()}"
    config = (
        f'http.listen = "{address}"\nreporters.a = {{type = "webhook", url = "{receiver.url}"}}'
    )
    with (
        Prometheus(tmp_path / "prometheus", address) as prometheus,
        Service(tmp_path, config).start() as service,
    ):
        service.drop("compress", RANKED)
        service.run_named("compress", build="v1")
        promtool("check", "metrics", text=service.exposition())
        query = 'sweepd_best{sweep="compress", metric="size", unit="bytes"}'
        [(labels, value)] = wait_for(lambda: prometheus.query(query), "a scrape")
        assert (labels["level"], labels["param_job"], value) == ("1", 'a "quoted" \\ name', 10_000)

        dashboard = (ROOT / "contrib/grafana/sweepd.json").read_text()
        variables = {"instance": ".*", "sweep": ".*", "metric": "size", "__rate_interval": "1m"}
        for panel in json.loads(dashboard)["panels"]:
            query = re.sub(r"\$(\w+)", lambda m: variables[m[1]], panel["targets"][0]["expr"])
            assert prometheus.query(query) or "rate(" in query, query
        served = set(re.findall(r"sweepd_\w+", service.exposition()))
    rules = (ROOT / "contrib/prometheus/alerts.yml").read_text()
    assert set(re.findall(r"sweepd_\w+", dashboard + rules)) <= served
    documented = set(re.findall(r"`(sweepd_\w+)", (ROOT / "docs/prometheus.md").read_text()))
    assert documented == {re.sub("_(bucket|count|sum)$", "", name) for name in served}


def test_the_alert_rules_pass_their_tests():
    promtool("check", "rules", ROOT / "contrib/prometheus/alerts.yml")
    promtool("test", "rules", ROOT / "contrib/prometheus/alerts_test.yml")


def test_counts_follow_the_runs_and_outlive_a_restart(service):
    for build in ("v1", "v1"):
        service.run(RANKED, build=build)
    succeeded = service.value("sweepd_sweep_last_success_timestamp_seconds")
    service.run(RANKED, build="broken")
    held = service.submit('command = ["sleep", "300"]\nmatrix.n = [1, 2, 3]\nparallelism = 1', "b")
    wait_for(lambda: service.get(f"/runs/{held}")["counts"]["running"])
    assert by("outcome", service.series("sweepd_attempts_total")) == {"succeeded": 2, "failed": 2}
    assert service.value("sweepd_cache_hits_total") == 2
    service.restart()
    assert by("phase", service.series("sweepd_runs")) == {"succeeded": 2, "failed": 1, "running": 1}
    items = {"succeeded": 4, "failed": 2, "running": 1, "queued": 2}
    assert by("phase", service.series("sweepd_items")) == items
    assert service.value("sweepd_sweep_last_run_failed") == 1
    assert service.value("sweepd_sweep_last_success_timestamp_seconds") == succeeded
    assert service.series("sweepd_result") == []


def test_a_backend_that_fails_shows_as_down_until_a_call_succeeds(service, tmp_path):
    with Swarming(tmp_path / "farm") as farm:
        service.reload(farm.config_toml("farm"))
        farm.inject("NewTask", *["bare 401"] * 1000)
        run = service.submit('command = ["true"]\nexecutor = "farm"')
        wait_for(lambda: service.value("sweepd_backend_up", executor="farm") == 0)
        assert set(by("executor", service.series("sweepd_backend_errors_total"))) == {"farm"}
        service.post(f"/runs/{run}/cancel")
        service.wait(run)
        assert service.value("sweepd_backend_up", executor="farm") == 1


def test_series_do_not_grow_with_builds_and_go_with_their_sweep(service):
    def identities():
        found = samples(service.exposition())
        return sorted((name, sorted(own.items())) for name in found for own, _ in found[name])

    path = service.drop("compress", RANKED)
    service.run_named("compress", build="first")
    wait_for(lambda: service.series("sweepd_best"))
    before = identities()
    for run in [service.post("/runs", {"sweep": "compress", "build": f"{n}"}) for n in range(20)]:
        service.wait(run["id"])
    assert identities() == before
    path.unlink()
    wait_for(lambda: "compress" not in service.exposition(), "its series to go")


def test_a_wide_sweep_is_capped_with_its_objective_first(service):
    service.run('command = ["true"]\nmatrix.n = { range = [1, 300] }')
    wait_for(lambda: service.value("sweepd_results_truncated") == 1)
    assert len(service.series("sweepd_result")) == MAX_SERIES
    assert len(service.series("sweepd_result", metric="wall_time")) == 300


def test_overrides_are_labels_and_comparisons_are_not_results(service):
    text = """
        script = 'echo "t=$scale$SWEEPD_BUILD"'
        vars.scale = 1
        metrics.t = { regex = 't=(\\d+)', unit = "s" }
    """
    service.run(text, build="0", set={"scale": "2"})
    assert service.run(text, mode="compare", base="0", build="5")["phase"] == "succeeded"
    [(labels, value)] = service.series("sweepd_result", metric="t")
    assert (labels["scale"], value) == ("2", 20)


def test_sweeps_from_elsewhere_are_bounded_in_age_and_number(tmp_path):
    def shown_after_storing(ages):
        with contextlib.closing(open_for_writing(service.state)) as db, db.transaction():
            for name, age in ages.items():
                gauge = Gauge("sweepd_sweep_last_run_failed", "", {"sweep": name}, 1)
                latest = summaries.Latest(name, time.time() - age, None, watched=False)
                summaries.save_latest(db, latest, [gauge])
        service.restart().get("/sweeps")
        return set(by("sweep", service.series("sweepd_sweep_last_run_failed")))

    with Service(tmp_path) as service:
        service.state.mkdir()
        assert shown_after_storing({"old": UNWATCHED_SECONDS + 1, "day": 86400}) == {"day"}
        many = {f"s{n}": n for n in range(MAX_UNWATCHED)}
        assert shown_after_storing(many) == set(many)
