"""What every reporter must do."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeAlias, get_args

import pytest

from sweepd.plugin import Gauge, Report, Reporter, ReportEvent, TryLater

Arrived: TypeAlias = Callable[[Report], bool]
Outage: TypeAlias = Callable[[], AbstractContextManager[object]]


def example_report(event: ReportEvent = "succeeded", sweep: str = "compress") -> Report:
    labels = {"sweep": sweep, "metric": "size", "file": 'Q3 "team\'s" \\ é\n'}
    return Report(
        id=f"{event}-0123456789abcdef",
        event=event,
        sweep=sweep,
        time=datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC),
        host="build-1",
        text=f"{sweep}: run 7 {event}",
        details={"run": {"id": 7, "sweep": sweep}},
        gauges=[Gauge("sweepd_result", "The latest median.", labels, 811.0)],
    )


def _wanted(reporter: Reporter) -> list[Report]:
    return [example_report(event) for event in get_args(ReportEvent) if reporter.wants(event)]


class ReporterContract:
    """The tests that every reporter must pass. Subclass this as `Test...`, with three fixtures.

    `reporter` sends to a receiver that is up. `arrived` is a function that tells whether a report
    has had its effect there. `outage` makes a context manager in which the receiver is down.
    """

    def test_each_wanted_event_arrives(self, reporter: Reporter, arrived: Arrived) -> None:
        assert _wanted(reporter)
        for report in _wanted(reporter):
            reporter.send(report)
            assert arrived(report)

    def test_a_report_may_come_twice(self, reporter: Reporter, arrived: Arrived) -> None:
        for report in _wanted(reporter):
            reporter.send(report)
            reporter.send(report)
            assert arrived(report)

    def test_a_bare_report_is_no_error(self, reporter: Reporter, arrived: Arrived) -> None:
        report = _wanted(reporter)[0]
        reporter.send(replace(report, id="bare", details={}, gauges=()))
        reporter.send(report)
        assert arrived(report)

    def test_awkward_names_arrive(self, reporter: Reporter, arrived: Arrived) -> None:
        report = example_report(_wanted(reporter)[0].event, "é a/b+c?")
        reporter.send(report)
        assert arrived(report)

    def test_an_outage_asks_for_a_retry(
        self, reporter: Reporter, arrived: Arrived, outage: Outage
    ) -> None:
        report = _wanted(reporter)[0]
        with outage(), pytest.raises(TryLater):
            reporter.send(report)
        assert not arrived(report)
        reporter.send(report)
        assert arrived(report)
