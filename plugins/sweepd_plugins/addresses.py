"""A config field for the address of an HTTP service."""

import ipaddress
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator


def _http_address(text: str) -> str:
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not text.isprintable() or " " in text:
        raise ValueError('is not an HTTP address; write it like "https://host:9000"')
    return text


def is_loopback(host: str) -> bool:
    """Tell whether a host is this machine, which must never be reached through a proxy."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


HttpAddress = Annotated[str, AfterValidator(_http_address)]
