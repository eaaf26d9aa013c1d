"""Routes."""

from sweepd.web.endpoints import Endpoint

ENDPOINTS: list[Endpoint] = []
