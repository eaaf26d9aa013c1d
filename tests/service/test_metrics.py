import json
import re
from pathlib import Path

from tests.support.daemon import wait_for
from tests.support.prometheus import Prometheus, promtool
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
        # A later scrape that times out makes every series stale, so all queries are of this one.
        [(_, scraped)] = wait_for(lambda: prometheus.query(f"timestamp({query})"), "a scrape")
        [(labels, value)] = prometheus.query(query, time=scraped)
        assert (labels["level"], labels["param_job"], value) == ("1", 'a "quoted" \\ name', 10_000)

        dashboard = (ROOT / "contrib/grafana/sweepd.json").read_text()
        variables = {"instance": ".*", "sweep": ".*", "metric": "size", "__rate_interval": "1m"}
        for panel in json.loads(dashboard)["panels"]:
            query = re.sub(r"\$(\w+)", lambda m: variables[m[1]], panel["targets"][0]["expr"])
            assert prometheus.query(query, time=scraped) or "rate(" in query, query
        served = set(re.findall(r"sweepd_\w+", service.exposition()))
    rules = (ROOT / "contrib/prometheus/alerts.yml").read_text()
    assert set(re.findall(r"sweepd_\w+", dashboard + rules)) <= served
    documented = set(re.findall(r"`(sweepd_\w+)", (ROOT / "docs/prometheus.md").read_text()))
    assert documented == {re.sub("_(bucket|count|sum)$", "", name) for name in served}


def test_the_alert_rules_pass_their_tests():
    promtool("check", "rules", ROOT / "contrib/prometheus/alerts.yml")
    promtool("test", "rules", ROOT / "contrib/prometheus/alerts_test.yml")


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
