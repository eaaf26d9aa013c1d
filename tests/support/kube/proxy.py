"""Stands between a daemon and the real API server, to hold up, cut or silence chosen calls."""

import json
import re
import threading
from dataclasses import dataclass, field

import urllib3

from tests.support.loopback import LoopbackServer


@dataclass
class Trap:
    """Holds the first matching call until `opened`, then hangs up without an answer."""

    pattern: str
    passes: bool
    """The API server gets the call first."""
    body: bytes = b""
    sprung: threading.Event = field(default_factory=threading.Event)
    opened: threading.Event = field(default_factory=threading.Event)


class Proxy(LoopbackServer):
    def __init__(self, cluster):
        super().__init__()
        self._connection = cluster.connection
        # Not the cluster's own pool, whose client certificate would outrank the daemon's token.
        authority = self._connection.configuration.ssl_ca_cert
        self._pool = urllib3.PoolManager(ca_certs=authority, maxsize=32)
        self._traps = []
        self.calls = []
        """`METHOD PATH BODY` and the status, for each call that was answered."""
        self.rewrite = lambda path: path
        self.refusals = {}
        """A pattern, to the status and message that the next matching call gets instead."""
        self.silences = None
        """A pattern for calls whose answers get their headers, and then nothing."""

    def trap(self, pattern, passes):
        self._traps.append(Trap(pattern, passes))
        return self._traps[-1]

    def count(self, pattern, status=None):
        return sum(
            bool(re.search(pattern, call)) and status in (None, got) for call, got in self.calls
        )

    def __exit__(self, *error):
        for trap in self._traps:
            trap.opened.set()
        super().__exit__(*error)

    def serve(self, request):
        body = request.body()
        call = f"{request.command} {request.path} {body.decode()}"
        armed = (trap for trap in self._traps if not trap.sprung.is_set())
        trap = next((trap for trap in armed if re.search(trap.pattern, call)), None)
        request.close_connection = True
        if refused := next((each for each in self.refusals if re.search(each, call)), None):
            status, message = self.refusals.pop(refused)
            request.send_response(status)
            request.end_headers()
            request.wfile.write(json.dumps({"message": message}).encode())
            return
        try:
            if trap is None or trap.passes:
                response = self._forward(request, body)
                self.calls.append((call, response.status))
            if trap:
                trap.body = body
                trap.sprung.set()
                trap.opened.wait()
            else:
                self._answer(request, call, response)
        except urllib3.exceptions.HTTPError:
            pass  # the API server is down, which the daemon sees as a closed connection

    def _forward(self, request, body):
        return self._pool.request(
            request.command,
            self._connection.host + self.rewrite(request.path),
            body=body or None,
            headers={
                name: request.headers.get(name, "") for name in ("Authorization", "Content-Type")
            },
            retries=False,
            preload_content=False,
        )

    def _answer(self, request, call, response):
        request.send_response(response.status)
        request.send_header("Transfer-Encoding", "chunked")
        request.send_header("Connection", "close")
        request.end_headers()
        if self.silences and re.search(self.silences, call):
            response.close()
            request.rfile.read()  # until the daemon gives up
            return
        for chunk in response.stream(2**16):
            request.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        request.wfile.write(b"0\r\n\r\n")
