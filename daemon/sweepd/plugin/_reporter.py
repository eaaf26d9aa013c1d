"""Reporters carry news out of the daemon. The engine stores each report until it is delivered."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeAlias

from sweepd.model.base.tables import Table
from sweepd.model.base.values import Json

ReportEvent: TypeAlias = Literal[
    "succeeded", "failed", "cancelled", "reparsed", "worse", "better", "removed"
]
"""How a run ended; that it was parsed again; which way results changed; that a sweep is gone."""


@dataclass(frozen=True)
class Gauge:
    """One Prometheus sample, with a legal name and legal label names."""

    name: str
    help: str
    labels: Mapping[str, str]
    value: float


@dataclass(frozen=True, kw_only=True)
class Report:
    id: str
    """Unique for ever, and the same each time this report is sent."""
    event: ReportEvent
    sweep: str
    time: datetime
    host: str
    """Names the daemon that sends it."""
    text: str
    """A summary for people, in plain text."""
    details: Json = field(default_factory=dict)
    """`run` and `results`, or `change`, as the API shows them."""
    gauges: Sequence[Gauge] = ()
    """If not empty, all of the sweep's latest results, which replace any earlier ones."""


class Reporter(ABC):
    """A reporter delivers reports to one place. Constructing one must touch nothing."""

    groups_changes: bool = False
    """Take one report for all the changes of a build, with `changes` in place of `change`."""

    def wants(self, event: ReportEvent) -> bool:
        """Tell whether to queue reports of this event. Give False for one that you do not know."""
        return True

    @abstractmethod
    def send(self, report: Report) -> None:
        """Deliver a report, with a timeout. Reports come singly, in order, and at least once.

        After `TryLater` the same report comes again; after `Refused` it is dropped.
        """


@dataclass(frozen=True, kw_only=True)
class ReporterType:
    name: str
    config: type[Table]
    """The keys of `[reporters.NAME]` in the config, less `type`."""
    create: Callable[[Any], Reporter]
    """Takes a `config` instance. Import a heavy library no sooner than here."""
