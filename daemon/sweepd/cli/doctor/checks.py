"""What the doctor says of one thing."""

from typing import Literal, NamedTuple


class Check(NamedTuple):
    name: str
    status: Literal["ok", "warning", "failed"]
    """`failed` would stop a run, and `warning` may disturb a measurement or rule a method out."""
    detail: str
