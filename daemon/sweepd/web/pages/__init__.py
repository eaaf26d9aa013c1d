"""The pages."""

from starlette.responses import PlainTextResponse, Response

from sweepd.web.endpoints import Endpoint

ENDPOINTS: list[Endpoint] = []


def error_page(status: int, message: str) -> Response:
    return PlainTextResponse(message, status)
