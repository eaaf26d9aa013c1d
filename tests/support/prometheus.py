"""A real Prometheus, Pushgateway and promtool."""

import json
import subprocess

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.needs import need_program
from tests.support.servers import Server


def samples(exposition):
    """Each sample by name, as (labels, value) pairs."""
    found = {}
    for family in text_string_to_metric_families(exposition):
        for sample in family.samples:
            found.setdefault(sample.name, []).append((sample.labels, sample.value))
    return found


def promtool(*arguments, text=None):
    done = subprocess.run(
        [need_program("promtool"), *arguments], input=text, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


class Pushgateway(Server):
    ready_path = "/-/ready"

    def command(self):
        program = need_program("prometheus-pushgateway")
        return [program, f"--web.listen-address={self.address}", "--persistence.file="]

    def samples(self):
        return samples(httpx.get(f"{self.url}/metrics", trust_env=False).text)


class Prometheus(Server):
    ready_path = "/-/ready"

    def __init__(self, folder, target):
        super().__init__(folder)
        self.target = target

    def command(self):
        scrape = {"job_name": "sweepd", "static_configs": [{"targets": [self.target]}]}
        config = self.folder / "prometheus.yml"
        config.write_text(
            json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]})
        )
        return [
            need_program("prometheus"),
            f"--config.file={config}",
            f"--storage.tsdb.path={self.folder / 'data'}",
            f"--web.listen-address={self.address}",
        ]

    def query(self, expression, **options):
        """An instant vector, as (labels, value) pairs."""
        params = {"query": expression, **options}
        reply = httpx.get(f"{self.url}/api/v1/query", params=params, trust_env=False, timeout=60)
        assert reply.is_success, reply.text
        return [(row["metric"], float(row["value"][1])) for row in reply.json()["data"]["result"]]
