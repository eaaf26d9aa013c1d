"""A stand-in for Pub/Sub's REST API, with one topic and one subscription."""

import base64
import itertools
import json
import threading

from tests.support.swarming.auth import PUBSUB_SCOPE
from tests.support.swarming.loopback import LoopbackService

TOPIC = "projects/sweepd-test/topics/tasks"
SUBSCRIPTION = "projects/sweepd-test/subscriptions/tasks"


class PubSub(LoopbackService):
    def __init__(self, issuer=None):
        super().__init__()
        self.issuer = issuer
        self.published = []
        self.unacknowledged = {}
        self.push = None
        """Called with the body of each push, in place of keeping the message for a pull."""
        self._ids = itertools.count(1)
        self._changed = threading.Condition()

    def publish(self, data, attributes):
        message = {
            "data": base64.b64encode(data).decode(),
            "attributes": attributes,
            "messageId": str(next(self._ids)),
        }
        self.published.append(message)
        self.deliver(message)

    def deliver(self, message):
        """Call it again to deliver a message twice, as Pub/Sub may."""
        if self.push:
            self.push(push_body(message))
            return
        with self._changed:
            self.unacknowledged[f"ack-{next(self._ids)}"] = message
            self._changed.notify_all()

    def answer(self, path, headers, body):
        if self.issuer and not self.issuer.accepts(headers, PUBSUB_SCOPE):
            return failure(401, "UNAUTHENTICATED")
        resource, _, verb = path.rpartition(":")
        if resource != f"/v1/{SUBSCRIPTION}":
            return failure(404, "NOT_FOUND")
        request = json.loads(body)
        with self._changed:
            if verb == "pull" and set(request) == {"maxMessages"} and request["maxMessages"] > 0:
                self._changed.wait_for(lambda: self.unacknowledged, timeout=0.2)
                waiting = list(self.unacknowledged.items())[: request["maxMessages"]]
                received = [{"ackId": ack, "message": message} for ack, message in waiting]
                return (
                    200,
                    {},
                    json.dumps({"receivedMessages": received} if received else {}).encode(),
                )
            if verb == "acknowledge" and set(request) == {"ackIds"} and request["ackIds"]:
                for ack in request["ackIds"]:
                    self.unacknowledged.pop(ack, None)
                return 200, {}, b"{}"
        return failure(400, "INVALID_ARGUMENT")


def push_body(message):
    return json.dumps({"subscription": SUBSCRIPTION, "message": message}).encode()


def failure(status, name):
    return status, {}, json.dumps({"error": {"code": status, "status": name}}).encode()
