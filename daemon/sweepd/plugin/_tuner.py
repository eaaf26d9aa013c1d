"""The tuner hook's types."""

from dataclasses import dataclass

__all__ = ["TunerType"]


@dataclass(frozen=True, kw_only=True)
class TunerType:
    name: str
