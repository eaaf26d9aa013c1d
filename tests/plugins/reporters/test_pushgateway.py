from contextlib import contextmanager
from dataclasses import replace

import pytest

from sweepd.plugin import Gauge
from sweepd.testing.reporter import ReporterContract, example_report
from sweepd_plugins.reporters import pushgateway
from tests.support.prometheus import Pushgateway


@pytest.fixture
def gateway(tmp_path):
    with Pushgateway(tmp_path) as server:
        yield server


@pytest.fixture
def reporter(gateway):
    return pushgateway.Pushgateway(pushgateway.PushgatewayConfig(url=gateway.url + "/"))


def results(gateway):
    return gateway.samples().get("sweepd_result", [])


class TestPushgateway(ReporterContract):
    @pytest.fixture
    def arrived(self, gateway):
        def check(report):
            [gauge] = report.gauges
            labels = dict(gauge.labels, job="sweepd", instance=report.host)
            return results(gateway) == ([] if report.event == "removed" else [(labels, 811)])

        return check

    @pytest.fixture
    def outage(self, gateway):
        @contextmanager
        def stopped():
            gateway.stop()
            yield
            gateway.start()

        return stopped


def test_a_push_replaces_its_own_group_alone(reporter, gateway):
    reporter.send(example_report(sweep="a"))
    reporter.send(example_report(sweep="b"))
    old = example_report(sweep="a").gauges[0]
    new = Gauge(old.name, old.help, {"sweep": "a", "level": "9"}, 5)
    reporter.send(replace(example_report(sweep="a"), gauges=[new]))
    reporter.send(replace(example_report("failed", sweep="b"), gauges=()))
    assert sorted((row["sweep"], value) for row, value in results(gateway)) == [
        ("a", 5),
        ("b", 811),
    ]
    reporter.send(example_report("removed", sweep="a"))
    assert [row["sweep"] for row, _ in gateway.samples()["push_time_seconds"]] == ["b"]
