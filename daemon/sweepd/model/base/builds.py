"""How builds are named, wherever one is shown."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from sweepd.model.base.values import Json

WORKTREE = "WORKTREE"
"""The build that is a local `[source]` as it is on disk."""


def is_full_id(name: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", name))


class BuildLabel(NamedTuple):
    """How a build is named for people. All of it is users' text.

    `str` gives `main (0123456789ab, 2026-03-01: Fix the parser)`.
    """

    build: str
    name: str = ""
    """The branch or tag that was typed, or else a tag of the commit."""
    subject: str = ""
    date: str = ""
    """When it was committed, in ISO 8601."""

    @classmethod
    def of(cls, build: str, reply: Mapping[str, Any]) -> "BuildLabel":
        """The label in the `build_labels` of a run, an answer, a history or a change, if any."""
        found = reply.get("build_labels", {}).get(build, {})
        return cls(build, *(found.get(key, "") for key in cls._fields[1:]))

    @property
    def short_id(self) -> str:
        return self.build[:12] if is_full_id(self.build) else self.build

    @property
    def short(self) -> str:
        """The build's name, short enough for a cell or a title."""
        return f"{self.name} ({self.short_id})" if self.name else self.short_id

    @property
    def about(self) -> str:
        """What else is known of the commit, to stand beside `short`."""
        return ": ".join(filter(None, [self.date[:10], self.subject]))

    def __str__(self) -> str:
        details = ", ".join(filter(None, [self.name and self.short_id, self.about]))
        return f"{self.name or self.short_id} ({details})" if details else self.short_id

    def to_json(self) -> Json:
        return {"name": self.name, "subject": self.subject, "date": self.date}


def described(builds: Mapping[str, str | None], reply: Mapping[str, Any]) -> list[str]:
    """A line for each build that is a commit, under the word for its role."""
    labels = {role: BuildLabel.of(build, reply) for role, build in builds.items() if build}
    return [f"{role}: {label}" for role, label in labels.items() if label.about]
