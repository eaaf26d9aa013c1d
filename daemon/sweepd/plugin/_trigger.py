"""The trigger hook's types."""

from dataclasses import dataclass

__all__ = ["TriggerType"]


@dataclass(frozen=True, kw_only=True)
class TriggerType:
    name: str
