"""Tells which of a suite's benchmarks cannot be compared, from how their items ended."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from sweepd.analysis.results import BASE
from sweepd.model.run.sample import Sample

Absence: TypeAlias = Literal["added", "missing", "edited", "failed", "skipped"]
"""Why a benchmark has no verdict. Each is also the name of a list in a comparison's answer."""

# One failure may be a flake, and must not let a slower head pass as if it had mended the benchmark.
# Rounds are counted, since the driver repeats a failure for the rest of its job.
_ROUNDS_OF_A_BROKEN_BASE, _ROUNDS_OF_A_FLAKY_BASE = 2, 4
_FAILURES_OF_A_BROKEN_HEAD = 3
"""Where the sweep allows failures. Otherwise one is enough."""
_MAX_REASON_LENGTH = 200
_UNMEASURED = ("absent", "skipped", "edited")


@dataclass(slots=True)
class Endings:
    """Counts how one benchmark's items ended in each build."""

    base: Counter[str] = field(default_factory=Counter)
    head: Counter[str] = field(default_factory=Counter)
    base_failed_in: frozenset[int] = frozenset()
    """The rounds in which the base failed."""
    base_failure: str = ""
    head_failure: str = ""

    def add(self, sample: Sample) -> None:
        if sample.is_void:
            return
        side = self.base if sample.role == BASE else self.head
        if sample.phase == "succeeded":
            side[next((name for name in _UNMEASURED if sample.measures.get(name)), "ok")] += 1
            return
        side["failed"] += 1
        if sample.role == BASE:
            self.base_failure = sample.reason
            self.base_failed_in |= {sample.round}
        else:
            self.head_failure = sample.reason

    @property
    def base_keeps_failing(self) -> bool:
        """Whether the base fails so often that further pairs would be wasted."""
        limit = _ROUNDS_OF_A_FLAKY_BASE if self.base["ok"] else _ROUNDS_OF_A_BROKEN_BASE
        return len(self.base_failed_in) >= limit

    def absence(self, *, allows_failures: bool) -> tuple[Absence, str] | None:
        """Return why the benchmark is set aside, with the reason in words, or None if it is not."""
        base, head = self.base, self.head
        may_recover = head["ok"] or head["failed"] < _FAILURES_OF_A_BROKEN_HEAD
        if head["failed"] and not (allows_failures and may_recover):
            where = "both builds" if base["failed"] else "the head"
            return "failed", f"failed in {where} ({_brief(self.head_failure)})"
        if base["edited"] or head["edited"]:
            return "edited", "edited, so that the two builds cannot run the same code"
        if not head["ok"] and (head["absent"] or head["skipped"]):
            if not base["ok"] and (base["skipped"] or (base["absent"] and head["skipped"])):
                return "skipped", "skipped, and so left out"
            return "missing", "skipped by the head" if head["skipped"] else "gone from the head"
        if head["ok"] and not base["ok"]:
            if base["absent"] or base["skipped"]:
                return "added", "new in the head" if base["absent"] else "skipped by the base"
            if self.base_keeps_failing:
                return "added", f"failed only in the base ({_brief(self.base_failure)})"
        return None


def _brief(reason: str) -> str:
    return reason if len(reason) <= _MAX_REASON_LENGTH else f"{reason[:_MAX_REASON_LENGTH]}…"
