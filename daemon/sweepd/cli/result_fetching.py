"""Fetches a run's results as a stream."""

from sweepd.analysis.result_stream import from_lines, split_lines
from sweepd.cli.common import Session
from sweepd.model.base.values import Json


def fetch_results(
    session: Session, run: int, limit: int | None = None, *, whole: bool = False
) -> Json:
    """`whole` lifts the default limit on points."""
    query: Json = {"limit": limit, "lines": 1, "whole": int(whole)}
    response = session.client.open("GET", f"/runs/{run}/results", query)
    return from_lines(split_lines(session.client.chunks(response)))
