"""A strict Swarming server on loopback, whose bots really run their commands.

with Swarming(tmp_path / "swarming") as swarming:
    config_text = swarming.config_toml("farm")
"""

import collections
import json
import sys
from pathlib import Path

from tests.support.swarming import wire
from tests.support.swarming.api import TasksApi
from tests.support.swarming.auth import EMAIL_SCOPE
from tests.support.swarming.loopback import LoopbackService
from tests.support.swarming.scheduler import Scheduler

CAS_INSTANCE = "projects/sweepd-test/instances/default_instance"
PROXY_REPLIES = {
    "bare 401": (401, {}, b"Unauthorized"),
    "bare 403": (403, {}, b"<html>Forbidden</html>"),
    "bare 404": (404, {}, b"<html>Not Found</html>"),
    "bare 503": (503, {}, b"<html>Service Unavailable</html>"),
    "login page": (200, {}, b"<html>Sign in</html>"),
    "cut short": (200, {"X-Prpc-Grpc-Code": 0}, b")]}'\n{\"resul"),
}


class Swarming(LoopbackService):
    """A fault is a gRPC code, `lost request`, `lost reply`, or a key of `PROXY_REPLIES`."""

    def __init__(self, folder, bots=4, issuer=None):
        super().__init__()
        self.scheduler = Scheduler(Path(folder))
        self.api = TasksApi(self.scheduler)
        self.issuer = issuer
        """If set, each call needs one of its tokens."""
        self.calls = collections.Counter()
        self.invalid = []
        """Why each request that broke a rule was refused."""
        self.pick_fault = lambda method: None
        self._faults = collections.defaultdict(collections.deque)
        self._bots = bots

    def __enter__(self):
        for number in range(self._bots):
            self.scheduler.add_bot(f"bot-{number}", os=["Linux", "Debian", "Debian-12"])
        self.scheduler.start()
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self.scheduler.stop()

    @property
    def tasks(self):
        return list(self.scheduler.tasks.values())

    def config(self, **more):
        """The keys of an executor that uses this server and its CAS."""
        cas = [sys.executable, "-IS", str(Path(__file__).with_name("cas.py"))]
        return {
            "server": self.url,
            "pool": self.scheduler.pool,
            "realm": "sweepd:test",
            "poll_interval": 0.2,
            "cas": {"instance": CAS_INSTANCE, "command": [*cas, str(self.scheduler.cas_folder)]},
            **more,
        }

    def config_toml(self, name="swarming", **more):
        """The `[executors.NAME]` table for config.toml."""
        keys = {"type": "swarming", **self.config(**more)}
        lines = [f"{key} = {as_toml(value)}\n" for key, value in keys.items()]
        return f"[executors.{name}]\n{''.join(lines)}"

    def inject(self, method, *faults):
        """Meet the next calls of `method` with these faults, in turn."""
        self._faults[method].extend(faults)

    def answer(self, path, headers, body):
        method = path.removeprefix("/prpc/swarming.v2.Tasks/")
        with self.scheduler.changed:
            self.calls[method] += 1
            planned = self._faults[method]
            fault = planned.popleft() if planned else self.pick_fault(method)
        if fault in PROXY_REPLIES or fault == "lost request":
            return PROXY_REPLIES.get(fault)
        try:
            if isinstance(fault, int):
                raise wire.RpcFailure(fault, "injected failure")
            reply = 200, {"X-Prpc-Grpc-Code": 0}, self._call(method, headers, body)
        except wire.RpcFailure as failure:
            if failure.code in (wire.INVALID_ARGUMENT, wire.UNIMPLEMENTED) and not fault:
                self.invalid.append(f"{method}: {failure}")
            status = wire.HTTP_STATUS[failure.code]
            reply = status, {"X-Prpc-Grpc-Code": failure.code}, f"{failure}\n".encode()
        return None if fault == "lost reply" else reply

    def _call(self, method, headers, body):
        if method not in wire.METHODS:
            raise wire.RpcFailure(wire.UNIMPLEMENTED, "unknown method")
        for name in "Content-Type", "Accept":
            wire.require(headers.get(name) == "application/json", f"{name} defaults to binary")
        if self.issuer and "Authorization" not in headers:
            denial = 'the caller "anonymous:anonymous" doesn\'t have permission in the pool'
            raise wire.RpcFailure(7, denial)
        if self.issuer and not self.issuer.accepts(headers, EMAIL_SCOPE):
            raise wire.RpcFailure(wire.UNAUTHENTICATED, "bad or expired token")
        request = wire.decode(wire.METHODS[method]["request"], json.loads(body))
        reply = wire.encode(wire.METHODS[method]["response"], getattr(self.api, method)(request))
        return b")]}'\n" + json.dumps(reply).encode()


def as_toml(value):
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)} = {as_toml(part)}" for key, part in value.items())
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value)
