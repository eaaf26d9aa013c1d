import hashlib
import hmac
from contextlib import contextmanager
from dataclasses import replace

import pytest

from sweepd.model.base.tables import validate
from sweepd.plugin import Refused, TryLater
from sweepd.testing.reporter import ReporterContract, example_report
from sweepd_plugins.reporters.webhook import Webhook, WebhookConfig
from tests.support.webhook import Receiver


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


def webhook(receiver, **keys):
    return Webhook(validate(WebhookConfig, {"url": receiver.url} | keys, "config.toml"))


class TestWebhook(ReporterContract):
    @pytest.fixture
    def reporter(self, receiver):
        return webhook(receiver)

    @pytest.fixture
    def arrived(self, receiver):
        return lambda report: any(
            (message["id"], message["sweep"]) == (report.id, report.sweep)
            for message in receiver.messages
        )

    @pytest.fixture
    def outage(self, receiver):
        @contextmanager
        def hanging_up():
            receiver.status = None
            yield
            receiver.status = 200

        return hanging_up


def test_the_body_is_signed_with_the_key_as_it_is_now(receiver, tmp_path):
    reporter = webhook(receiver, secret={"file": str(tmp_path / "key")})
    for key in (b"first", b"rotated"):
        (tmp_path / "key").write_bytes(key + b"\n")
        reporter.send(example_report())
        headers, body = receiver.accepted[-1]
        expected = hmac.new(key, body, hashlib.sha256).hexdigest()
        assert headers["X-Sweepd-Signature"] == f"sha256={expected}"
    assert headers["X-Sweepd-Event"] == "succeeded"
    assert receiver.messages[-1]["run"]["id"] == 7


@pytest.mark.parametrize("content", [None, "\n"])
def test_nothing_goes_unsigned_while_the_key_is_missing(receiver, tmp_path, content):
    if content:
        (tmp_path / "key").write_text(content)
    with pytest.raises(TryLater, match="secret"):
        webhook(receiver, secret={"file": str(tmp_path / "key")}).send(example_report())
    assert receiver.accepted == []


def test_text_cannot_mention_a_channel(receiver):
    webhook(receiver).send(replace(example_report(), text="x=<!channel> & 'y'"))
    assert receiver.messages[0]["text"] == "x=&lt;!channel&gt; &amp; 'y'"


def test_events_filter(receiver):
    reporter = webhook(receiver, events=["failed", "worse"])
    assert reporter.wants("worse") and not reporter.wants("succeeded")
    with pytest.raises(Refused, match=r"events\[0\]: must be .*'failed'"):
        webhook(receiver, events=["failure"])


@pytest.mark.parametrize(
    ("status", "error"),
    [(400, Refused), (301, TryLater), (404, TryLater), (429, TryLater), (503, TryLater)],
)
def test_answers_are_sorted_and_the_path_is_never_told(receiver, status, error):
    receiver.status = status
    with pytest.raises(error, match=f"answered {status}") as caught:
        webhook(receiver).send(example_report())
    assert "s3cret" not in str(caught.value)


def test_loopback_takes_no_proxy(receiver, monkeypatch):
    with Receiver() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        webhook(receiver).send(example_report())
    assert (len(receiver.accepted), proxy.accepted) == (1, [])


def test_chat_gets_the_text_alone_short_and_with_no_mention_or_link(receiver):
    text = "@channel [see](https://example.org) <!here>" + "x" * 400_000
    webhook(receiver, format="chat").send(replace(example_report(), text=text))
    (message,) = receiver.messages
    assert list(message) == ["text"]
    assert message["text"].startswith(
        "@\u200bchannel [see]\u200b(https://example.org) &lt;!here&gt;"
    )
    assert len(message["text"]) < 4000
