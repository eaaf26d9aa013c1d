"""Run sweeps from Python."""

from sweepd.client._client import Client, Run, RunOptions
from sweepd.model.base.errors import (
    Conflict,
    NotFound,
    Refused,
    SweepdError,
    TryLater,
    Unreachable,
)

__all__ = [
    "Client",
    "Conflict",
    "NotFound",
    "Refused",
    "Run",
    "RunOptions",
    "SweepdError",
    "TryLater",
    "Unreachable",
]
