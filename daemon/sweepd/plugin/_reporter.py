"""The reporter hook's types."""

from dataclasses import dataclass

__all__ = ["ReporterType"]


@dataclass(frozen=True, kw_only=True)
class ReporterType:
    name: str
