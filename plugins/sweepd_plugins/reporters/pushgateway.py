"""Keeps each sweep's latest results in a Prometheus Pushgateway, in a group of its own."""

import base64
from collections.abc import Iterable, Sequence

from sweepd.plugin import Gauge, Report, Reporter, ReporterType, ReportEvent, Table, hookimpl
from sweepd_plugins.addresses import HttpAddress
from sweepd_plugins.reporters.delivery import deliver


class PushgatewayConfig(Table):
    url: HttpAddress
    """The gateway's address, without `/metrics`."""


class Pushgateway(Reporter):
    def __init__(self, config: PushgatewayConfig) -> None:
        self._url = config.url.rstrip("/")

    def wants(self, event: ReportEvent) -> bool:
        return event in ("succeeded", "failed", "reparsed", "removed")

    def send(self, report: Report) -> None:
        # Groups never expire, so the key holds nothing that changes from run to run.
        group = (
            f"{self._url}/metrics/job/sweepd"
            f"/instance@base64/{_encoded(report.host)}/sweep@base64/{_encoded(report.sweep)}"
        )
        if report.event == "removed":
            deliver("DELETE", group, b"", {})
        elif report.gauges:
            content_type = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
            deliver("PUT", group, _exposition(report.gauges), content_type)


def _encoded(label_value: str) -> str:
    return base64.urlsafe_b64encode(label_value.encode()).decode()


def _exposition(gauges: Sequence[Gauge]) -> bytes:
    from prometheus_client import Metric, generate_latest

    class Snapshot:
        def collect(self) -> Iterable[Metric]:
            families = {gauge.name: Metric(gauge.name, gauge.help, "gauge") for gauge in gauges}
            for gauge in gauges:
                families[gauge.name].add_sample(gauge.name, dict(gauge.labels), gauge.value)
            return families.values()

    return generate_latest(Snapshot())


@hookimpl
def register_reporters() -> Iterable[ReporterType]:
    return [ReporterType(name="pushgateway", config=PushgatewayConfig, create=Pushgateway)]
