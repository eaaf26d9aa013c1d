"""Parsers turn a log into metrics."""

from dataclasses import dataclass

__all__ = ["Parser"]


@dataclass(frozen=True, kw_only=True)
class Parser:
    name: str
