"""POSTs each report as signed JSON, with a `text` that Slack and its likes can show."""

import hmac
import html
import json
import re
from collections.abc import Iterable
from typing import Literal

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

MAX_CHAT_MESSAGE = 3000


class WebhookConfig(Table):
    url: HttpAddress
    """Where to POST."""
    events: list[ReportEvent] = Field(
        default=["succeeded", "failed", "cancelled", "worse", "better"], min_length=1
    )
    """The events to send."""
    format: Literal["json", "chat"] = "json"
    """`chat` sends the text alone, and one message for all the changes of a build."""
    secret: HostSecret | None = None
    """The key with which bodies are signed. Default: they are not signed."""


class Webhook(Reporter):
    def __init__(self, config: WebhookConfig) -> None:
        self._config = config
        self.groups_changes = config.format == "chat"

    def wants(self, event: ReportEvent) -> bool:
        return event in self._config.events

    def send(self, report: Report) -> None:
        message = {
            "id": report.id,
            "event": report.event,
            "sweep": report.sweep,
            "host": report.host,
            "time": report.time.isoformat(),
            # Chat services read <...> and @name as mentions, and a subject may hold anything.
            "text": re.sub(r"(?<![^\W_])@", "@\u200b", html.escape(report.text, quote=False)),
        }
        is_chat = self._config.format == "chat"
        whole = {"text": _for_chat(report.text)} if is_chat else report.details | message
        body = json.dumps(whole).encode()
        headers = {
            "Content-Type": "application/json",
            "X-Sweepd-Event": report.event,
            "X-Sweepd-Delivery": report.id,
        }
        if self._config.secret:
            headers["X-Sweepd-Signature"] = _signature(self._config.secret, body)
        deliver("POST", self._config.url, body, headers)


def _for_chat(text: str) -> str:
    """An invisible space keeps a commit's subject, say, from making a mention or a link."""
    if len(text) > MAX_CHAT_MESSAGE:
        text = text[: MAX_CHAT_MESSAGE - 1] + "…"
    return re.sub(r"@|\](?=\()", "\\g<0>\u200b", html.escape(text, quote=False))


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
