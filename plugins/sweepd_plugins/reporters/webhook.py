"""POSTs each report as signed JSON, with a `text` that Slack and its likes can show."""

import hmac
import html
import json
from collections.abc import Iterable

from pydantic import Field

from sweepd.plugin import (
    HostSecret,
    Refused,
    Report,
    Reporter,
    ReporterType,
    ReportEvent,
    Table,
    TryLater,
    hookimpl,
)
from sweepd_plugins.addresses import HttpAddress
from sweepd_plugins.reporters.delivery import deliver


class WebhookConfig(Table):
    url: HttpAddress
    """Where to POST."""
    events: list[ReportEvent] = Field(
        default=["succeeded", "failed", "cancelled", "worse", "better"], min_length=1
    )
    """The events to send."""
    secret: HostSecret | None = None
    """The key with which bodies are signed. Default: they are not signed."""


class Webhook(Reporter):
    def __init__(self, config: WebhookConfig) -> None:
        self._config = config

    def wants(self, event: ReportEvent) -> bool:
        return event in self._config.events

    def send(self, report: Report) -> None:
        message = {
            "id": report.id,
            "event": report.event,
            "sweep": report.sweep,
            "host": report.host,
            "time": report.time.isoformat(),
            # Slack reads <...> as a link or a mention, and parameters may hold anything.
            "text": html.escape(report.text, quote=False),
        }
        body = json.dumps(report.details | message).encode()
        headers = {
            "Content-Type": "application/json",
            "X-Sweepd-Event": report.event,
            "X-Sweepd-Delivery": report.id,
        }
        if self._config.secret:
            headers["X-Sweepd-Signature"] = _signature(self._config.secret, body)
        deliver("POST", self._config.url, body, headers)


def _signature(secret: HostSecret, body: bytes) -> str:
    try:
        key = secret.read()
    except Refused as error:
        raise TryLater(str(error)) from None
    if not key:
        raise TryLater("the webhook's secret is empty, so anyone could sign; put a key in it")
    return "sha256=" + hmac.digest(key, body, "sha256").hex()


@hookimpl
def register_reporters() -> Iterable[ReporterType]:
    return [ReporterType(name="webhook", config=WebhookConfig, create=Webhook)]
