"""Sends a report over HTTP, and tells the failures that may pass from those that will not."""

from collections.abc import Mapping

from sweepd.plugin import Refused, TryLater
from sweepd_plugins.addresses import is_loopback

TIMEOUT = 15.0
# These blame the report itself. Any other answer may change once someone fixes the receiver.
_UNACCEPTABLE = {400, 409, 410, 413, 415, 422}


def deliver(method: str, url: str, body: bytes, headers: Mapping[str, str]) -> None:
    """Make one request. Its errors name only the host, since a webhook's path is often secret."""
    import ssl

    import httpx

    host = httpx.URL(url).host
    try:
        with httpx.stream(
            method,
            url,
            content=body,
            headers=headers,
            timeout=TIMEOUT,
            trust_env=not is_loopback(host),
            verify=ssl.create_default_context(),  # the host's CAs, which httpx leaves out
        ) as reply:
            if reply.is_success:
                return
            said = " ".join(next(reply.iter_text(200), "").split())
    except httpx.HTTPError as error:
        raise TryLater(f"cannot reach {host}: {error or type(error).__name__}") from None
    failure = Refused if reply.status_code in _UNACCEPTABLE else TryLater
    if reply.is_redirect:
        said = "redirects are not followed; set `url` to the final address"
    raise failure(f"{host} answered {reply.status_code}" + (f": {said}" if said else ""))
