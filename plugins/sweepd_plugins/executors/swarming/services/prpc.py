"""pRPC in its JSON form: one call, and what its failure means."""

import json

import httpx
import tenacity

from sweepd.plugin import Json, NotFound, Refused, TryLater
from sweepd_plugins.executors.swarming.services.connections import TIMEOUT_SECONDS
from sweepd_plugins.executors.swarming.services.tokens import Tokens

NOT_FOUND = 5
_PERMISSION_DENIED = 7
_UNAUTHENTICATED = 16
# CANCELLED, UNKNOWN, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, ABORTED, INTERNAL and UNAVAILABLE.
_TRANSIENT = {1, 2, 4, 8, 10, 13, 14}
_NOBODY = "anonymous:anonymous"
"""The server's name for a caller with no token, who is denied as any other would be."""
_REPLY_PREFIX = b")]}'\n"


class Outage(TryLater):
    """The call may or may not have had its effect, and may work if it is made again."""


# Only a hiccup is ridden out here. The engine backs off through anything longer.
@tenacity.retry(
    retry=tenacity.retry_if_exception_type(Outage),
    wait=tenacity.wait_random_exponential(multiplier=0.2, min=0.05),
    stop=tenacity.stop_after_attempt(4) | tenacity.stop_after_delay(TIMEOUT_SECONDS),
    reraise=True,
)
def call(server: str, tokens: Tokens, method: str, request: Json) -> Json:
    """Call a method of `swarming.v2.Tasks`, which must be safe to repeat."""
    url = f"{server}/prpc/swarming.v2.Tasks/{method}"
    try:
        reply = tokens.post(url, request, {"X-Prpc-Grpc-Timeout": f"{TIMEOUT_SECONDS}S"})
    except httpx.RequestError as error:
        raise Outage(f"no answer from {server}: {str(error) or type(error).__name__}") from None
    code = _code(reply)
    if code is None:
        raise Outage(f"{server} gave HTTP {reply.status_code}, from something other than Swarming")
    if code == 0:
        return _message(reply.content, server)
    said = " ".join(reply.text.split())[:500]
    if code in _TRANSIENT:
        raise Outage(f"{server} failed with code {code}: {said}")
    if code == _UNAUTHENTICATED or (code == _PERMISSION_DENIED and _NOBODY in said):
        raise TryLater(
            f"{server} does not accept the credentials ({said}); check the executor's "
            "`token_command` or `token_file`, or LUCI_CONTEXT"
        )
    refusal = NotFound if code == NOT_FOUND else Refused
    raise refusal(f"Swarming refused {method} with code {code}: {said}")


def _code(reply: httpx.Response) -> int | None:
    """None if the reply came from a proxy: its 403 or 404 says nothing about any task."""
    header = reply.headers.get("X-Prpc-Grpc-Code", "")
    if header.isdecimal():
        return int(header)
    return _UNAUTHENTICATED if reply.status_code == httpx.codes.UNAUTHORIZED else None


def _message(content: bytes, server: str) -> Json:
    try:
        message = json.loads(content.removeprefix(_REPLY_PREFIX))
    except ValueError:
        message = None
    if not isinstance(message, dict):
        raise Outage(f"the reply from {server} is cut short, or is not JSON")
    return message
