"""The keys of a local executor in the config, and of `[local]` in a sweep."""

import os
import re

from pydantic import Field

from sweepd.plugin import HostSecret, Refused, Table, Text


class LocalConfig(Table):
    slots: int | None = Field(default=None, ge=1)
    """Most items at once. Default: one for each CPU."""
    core_per_slot: bool = False
    """Keep each item on one core, which no other item uses meanwhile."""
    secrets: dict[str, HostSecret] = Field(default_factory=dict)
    """The secrets that sweeps may name."""


class LocalSettings(Table):
    cpus: Text | None = None
    """The CPUs that items may use, as in `taskset -c`: "2-3,6"."""

    def cpu_numbers(self) -> list[int]:
        if self.cpus is None:
            return []
        if not re.fullmatch(r"\d{1,4}(-\d{1,4})?(,\d{1,4}(-\d{1,4})?)*", self.cpus):
            raise Refused('local.cpus: write a list of CPUs like "2-3,6"')
        spans = [[int(end) for end in part.split("-")] for part in self.cpus.split(",")]
        numbers = {number for span in spans for number in range(min(span), max(span) + 1)}
        if not numbers <= (usable := os.sched_getaffinity(0)):
            raise Refused(f"local.cpus: the daemon may only use CPUs {sorted(usable)}")
        return sorted(numbers)
