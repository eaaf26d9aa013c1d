"""Tells which of a suite's benchmarks cannot be compared, from how their items ended."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from sweepd.analysis.results import BASE
from sweepd.model.run.sample import Sample

Absence: TypeAlias = Literal["added", "missing", "edited", "failed", "skipped"]
"""Why a benchmark has no verdict. Each is also the name of a list in a comparison's answer."""

# One failure may be a flake, and must not let a slower head pass as if it had mended the benchmark.
_FAILURES_OF_A_BROKEN_BASE = 2
_UNMEASURED = ("absent", "skipped", "edited")


@dataclass(slots=True)
class Endings:
    """Counts how one benchmark's items ended in each build."""

    base: Counter[str] = field(default_factory=Counter)
    head: Counter[str] = field(default_factory=Counter)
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
        else:
            self.head_failure = sample.reason

    @property
    def base_keeps_failing(self) -> bool:
        """Whether the base fails so often that further pairs would be wasted."""
        return self.base["failed"] >= max(_FAILURES_OF_A_BROKEN_BASE, self.base["ok"])

    def absence(self, *, allows_failures: bool) -> tuple[Absence, str] | None:
        """Return why the benchmark is set aside, with the reason in words, or None if it is not."""
        base, head = self.base, self.head
        if head["failed"] and not (allows_failures and (head["ok"] or head["failed"] < 3)):
            where = "both builds" if base["failed"] else "the head"
            return "failed", f"it failed in {where}: {self.head_failure}"
        if base["edited"] or head["edited"]:
            return "edited", "its own code changed, and it cannot run alike in both builds"
        if not head["ok"] and (head["absent"] or head["skipped"]):
            if not base["ok"] and (base["skipped"] or (base["absent"] and head["skipped"])):
                return "skipped", "neither build runs it"
            return "missing", "the head skips it" if head["skipped"] else "the head lacks it"
        if head["ok"] and not base["ok"]:
            if base["absent"] or base["skipped"]:
                return "added", "the base lacks it" if base["absent"] else "the base skips it"
            if self.base_keeps_failing:
                return "added", f"it fails only in the base: {self.base_failure}"
        return None
