"""The receiving end of a webhook."""

import json

from tests.support.loopback import LoopbackServer


class Receiver(LoopbackServer):
    """Answers with `status`, or hangs up if that is None. Keeps only what it accepted."""

    def __init__(self):
        super().__init__()
        self.url += "/hooks/s3cret"
        self.status = 200
        self.accepted = []
        self.turned_away = 0

    def serve(self, request):
        assert request.command == "POST"
        body, status = request.body(), self.status
        if status == 200:
            self.accepted.append((request.headers, body))
        else:
            self.turned_away += 1
        if status:
            request.reply(status, {}, b"")
        else:
            request.close_connection = True

    @property
    def messages(self):
        return [json.loads(body) for _, body in self.accepted]
