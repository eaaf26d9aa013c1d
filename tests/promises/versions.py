"""A daemon of either version, reached only as users reach it."""

import httpx

from tests.support.service import Service


class AnyVersion(Service):
    """Set `python` to a release's, and what is started from then on is that release."""

    def pid(self):
        try:
            return self.http.get("/daemon").json().get("pid")
        except httpx.TransportError:
            return None

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log()
        self.process = None
