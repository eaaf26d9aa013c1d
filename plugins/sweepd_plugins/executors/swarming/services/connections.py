"""HTTP clients that are made on first use."""

import threading

import httpx

from sweepd_plugins.executors.swarming.config import is_loopback

TIMEOUT_SECONDS = 30


class Connections:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._clients: dict[bool, httpx.Client] = {}

    def post(self, url: str, body: object, headers: dict[str, str]) -> httpx.Response:
        """POST JSON. Raises `httpx.RequestError`."""
        local = is_loopback(url)
        with self._lock:
            if local not in self._clients:
                # A proxy from the environment would capture loopback requests, tokens and all.
                self._clients[local] = httpx.Client(trust_env=not local, timeout=TIMEOUT_SECONDS)
        headers = {"Accept": "application/json", **headers}
        return self._clients[local].post(url, json=body, headers=headers)
