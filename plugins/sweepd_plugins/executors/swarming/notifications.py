"""Takes Pub/Sub messages, pulled or pushed. A message can only bring a poll forward."""

import base64
import hmac
import json
import logging
import os
import secrets
import threading
from collections.abc import Callable
from pathlib import Path

import httpx

from sweepd.plugin import ExecutorContext, Json, Refused, TryLater
from sweepd_plugins.executors.swarming import PubSubConfig
from sweepd_plugins.executors.swarming.api import SharedPolls
from sweepd_plugins.executors.swarming.auth import Tokens

_REMEMBERED_MESSAGES = 10_000
_PAUSE_SECONDS = 0.5
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

logger = logging.getLogger(__name__)


class Notifications:
    """A receiver of messages. Swarming returns our `auth_token`, an HMAC of the batch's name."""

    def __init__(
        self, config: PubSubConfig, context: ExecutorContext, tokens: Tokens, polls: SharedPolls
    ) -> None:
        self._config, self._tokens, self._polls = config, tokens, polls
        self._wake: Callable[[str], None] = context.wake
        self._key_file = context.scratch / "notifications.key"
        self._lock = threading.Lock()
        self._key = b""
        self._seen: dict[str, None] = {}

    def request_fields(self, batch_name: str) -> Json:
        return {
            "pubsubTopic": self._config.topic,
            "pubsubUserdata": batch_name,
            "pubsubAuthToken": self._signature(batch_name),
        }

    def take_push(self, body: bytes) -> None:
        try:
            message = json.loads(body)["message"]
        except _UNREADABLE:
            message = None
        if not self._take(message):
            raise Refused("this is not a notification that this executor asked Swarming for")

    def pull_until(self, stop: threading.Event) -> None:
        while self._config.subscription and not stop.is_set():
            received = self._call("pull", {"maxMessages": 1000}).get("receivedMessages", [])
            for each in received:
                self._take(each.get("message"))
            if received:
                self._call("acknowledge", {"ackIds": [each["ackId"] for each in received]})
            # The pause gathers a burst of messages into one poll.
            stop.wait(_PAUSE_SECONDS)

    def _take(self, message: Json | None) -> bool:
        """Act on a message, and tell whether it was authentic."""
        try:
            message = message or {}
            data = json.loads(base64.b64decode(message["data"]))
            batch_name, task_id = data["userdata"], str(data["task_id"])
            message_id = str(message.get("messageId") or message["message_id"])
            token = message["attributes"]["auth_token"]
            authentic = hmac.compare_digest(token, self._signature(batch_name))
        except _UNREADABLE:
            logger.warning("dropped a Pub/Sub message: it is not a signed Swarming notification")
            return False
        if not authentic:
            logger.warning("dropped Pub/Sub message %.40r: its auth_token is wrong", message_id)
        elif self._is_repeat(message_id):
            logger.info("dropped Pub/Sub message %.40r: it is a repeat", message_id)
        elif not self._polls.watches(batch_name, task_id):
            logger.info("dropped a Pub/Sub message: task %.40r is not being waited for", task_id)
        else:
            self._polls.outdate(batch_name)
            self._wake(batch_name)
        return authentic

    def _is_repeat(self, message_id: str) -> bool:
        with self._lock:
            repeat = message_id in self._seen
            self._seen[message_id] = None
            if len(self._seen) > _REMEMBERED_MESSAGES:
                del self._seen[next(iter(self._seen))]
        return repeat

    def _signature(self, batch_name: str) -> str:
        with self._lock:
            self._key = self._key or _load_key(self._key_file)
        return hmac.new(self._key, batch_name.encode(), "sha256").hexdigest()

    def _call(self, verb: str, request: Json) -> Json:
        subscription = self._config.subscription
        try:
            reply = self._tokens.post(
                f"{self._config.endpoint}/v1/{subscription}:{verb}", request, {}
            )
            return dict(reply.raise_for_status().json())
        except httpx.ReadTimeout:
            # A pull may be held open for as long as there is nothing to give.
            return {}
        except httpx.HTTPStatusError as error:
            said = " ".join(error.response.text.split())[:300]
            raise TryLater(f"Pub/Sub refused to {verb} {subscription}: {said}") from None
        except (httpx.RequestError, ValueError, TypeError) as error:
            raise TryLater(f"cannot {verb} {subscription}: {error}") from None


def _load_key(path: Path) -> bytes:
    # The key outlives the daemon, as the tasks that carry its signatures do.
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            if not (key := file.read()):
                file.write(key := secrets.token_bytes())
    except OSError as error:
        raise TryLater(f"cannot keep a key in {path}: {error.strerror}") from None
    return key
