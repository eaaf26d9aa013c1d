"""Sorts a comparison's rows into the news and the rest, alike for terminals, comments and pages."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from sweepd.analysis.phrases import bounds, percent, some, subject, told_apart
from sweepd.model.base.values import Json, label

MAX_QUIET_ROWS = 5
"""Up to this many judged metrics are all shown, whatever their verdicts."""
MAX_PLAIN_ROWS = 16
"""A comparison with up to this many rows is short enough to be shown whole."""
UNCOMPARED = ("failed", "missing", "edited", "added", "skipped")
"""The lists of an answer whose entries have no verdict."""
OPEN = ("failed", "missing", "edited", "undecided")
"""What keeps a comparison from passing, besides `worse`."""

_NEWS = ("worse", "failed", "better", "missing", "edited", "undecided", "added")
_ROW_ORDER = (*_NEWS, "within", "same", "skipped", "not judged")
NAME_WIDTH = 60
_USUAL_NAME_WIDTH = 30
_MAX_REASONS = 3


@dataclass(frozen=True)
class Digest:
    answer: Json

    @cached_property
    def entries(self) -> list[Json]:
        """Every row with a verdict: the most severe first, and of the changes the largest."""
        answer = self.answer
        entries = [
            *answer["comparisons"],
            *(each | {"verdict": "not judged"} for each in answer.get("others", ())),
            *(each | {"verdict": key} for key in UNCOMPARED for each in answer.get(key, ())),
        ]
        return sorted(entries, key=_place)

    @cached_property
    def is_suite(self) -> bool:
        return any("benchmark" in each["params"] for each in self.entries)

    @property
    def is_long(self) -> bool:
        """Whether only the news is shown, and the rest is counted."""
        return self.is_suite or len(self.entries) > MAX_PLAIN_ROWS

    @cached_property
    def judged(self) -> list[Json]:
        """The rows that bear on the verdict. What came or went has one, for the judged metric."""
        names = {each["name"] for each in self.answer["comparisons"]}
        return [
            each
            for each in self.entries
            if each["verdict"] != "not judged"
            and (each["name"] in names or "reason" in each or self.is_suite or not names)
        ]

    @cached_property
    def news(self) -> list[Json]:
        """The rows to show at once."""
        shows_all = not self.is_long or len(self.answer["comparisons"]) <= MAX_QUIET_ROWS
        shown = (*_NEWS, "within", "same") if shows_all else _NEWS
        return [each for each in self.judged if each["verdict"] in shown]

    @cached_property
    def rest(self) -> list[Json]:
        shown = set(map(id, self.news))
        return [each for each in self.entries if id(each) not in shown]

    def short_name(self, entry: Json) -> str:
        """Name a row briefly, and unlike every other."""
        return self._short_names[self.title(entry)]

    def title(self, entry: Json) -> str:
        """Name a row, without the file or class of a test that can be told apart without them."""
        if (whole := entry["params"].get("benchmark")) not in self._test_names:
            return name(entry)
        return subject(entry["metric"], entry["params"] | {"benchmark": self._test_names[whole]})

    @cached_property
    def _test_names(self) -> dict[str, str]:
        """For each long name such as `file::Class::test[case]`, its shortest unique ending."""
        endings: dict[str, list[str]] = {}
        for entry in self.entries:
            if isinstance(whole := entry["params"].get("benchmark"), str):
                path = whole.partition("[")[0]
                starts = [found.end() for found in re.finditer("::", path)]
                endings[whole] = [whole[start:] for start in (*reversed(starts), 0)]
        uses = Counter(ending for each in endings.values() for ending in each)
        return {
            whole: next((ending for ending in each if uses[ending] == 1), whole)
            for whole, each in endings.items()
            if len(whole) > _USUAL_NAME_WIDTH
        }

    @cached_property
    def _short_names(self) -> dict[str, str]:
        return told_apart(map(self.title, self.entries), NAME_WIDTH)

    def short_names(self, entries: list[Json]) -> str:
        return some([self.short_name(each) for each in entries])

    def tally(self) -> str:
        """Count the rows that passed and are not shown, as in "88 others within 5%"."""
        quiet = [each for each in self.rest if each["verdict"] in ("within", "same")]
        if not quiet:
            return ""
        noun = "others" if self.news else "benchmarks" if self.is_suite else "metrics"
        count = len(quiet)
        if self.is_suite:  # a benchmark may have several gated figures
            shown = {label(each["params"]) for each in self.news}
            if points := {label(each["params"]) for each in quiet} - shown:
                count = len(points)
            else:
                noun = "other figures"
        counted = f"{count:,} {noun.removesuffix('s') if count == 1 else noun}"
        margin = self.answer.get("tolerance")
        if margin is None:
            margin = max(each.get("min_effect", 0) for each in quiet)
        return f"{counted} within {100 * margin:g}%."

    def remarks(self) -> Iterator[str]:
        """Explain the rows that have no verdict, and say what else moved with a change."""
        for verdict in UNCOMPARED:
            by_reason: dict[str, list[Json]] = {}
            for each in self.answer.get(verdict, ()):
                if "reason" in each:
                    by_reason.setdefault(each["reason"], []).append(each)
            for reason, alike in list(by_reason.items())[:_MAX_REASONS]:
                said = f"no pass, as {reason}" if verdict in ("missing", "edited") else reason
                yield f"{said[0].upper()}{said[1:]}: {self.short_names(alike)}."
        changed = {label(e["params"]) for e in self.news if e["verdict"] in ("worse", "better")}
        beside = [e for e in self.rest if _is_telling(e) and label(e["params"]) in changed]
        if beside and self.is_long:
            moves = [f"{self.short_name(each)} {percent(each['change'])}" for each in beside]
            yield f"Also changed, but not judged: {some(moves)}."

    def headline(self) -> str:
        """Say in one line what the verdict rests on. A guess at a change is never in it."""
        verdict = str(self.answer["verdict"])
        if failed := self.answer.get("failed"):
            return f"Failed: {self.short_name(failed[0])}{_more(failed)}"
        rows = [each for each in self.judged if each["verdict"] == verdict]
        total = len(self.answer["comparisons"])
        if verdict == "undecided" and (total > 1 or not rows):
            counts = Counter(each["verdict"] for each in self.judged if each["verdict"] in OPEN)
            said = [f"{n:,} {'still open' if v == verdict else v}" for v, n in counts.items()]
            if passed := total - len(rows):
                said.append(f"{passed:,} passed")
            return ": ".join(filter(None, ["Undecided", ", ".join(said)]))
        if not rows or (verdict in ("same", "within") and len(rows) > 1):
            tally = self.tally() if verdict == "within" and not self.news else ""
            return tally.rstrip(".") or verdict.capitalize()
        first = rows[0]
        ends = f" ({span})" if (span := bounds(first["low"], first["high"])) else ""
        size = f"{change_text(first)}{ends}"
        return f"{verdict.capitalize()}: {self.short_name(first)} {size}{_more(rows)}"

    def still_open(self) -> str:
        """Name what keeps the comparison from passing, though an approver accepts it."""
        rows = [each for each in self.judged if each["verdict"] in OPEN]
        # An answer that an earlier release stored has only its rows to go by.
        if self.answer.get("rest_passes", not rows and not self.answer["missing"]):
            return ""
        # A benchmark that is missing or edited is accepted along with the slowdown.
        rows = [each for each in rows if each["verdict"] == "failed" or "reason" not in each]
        return self.short_name(rows[0]) + _more(rows) if rows else "what was not measured"

    def change(self, entry: Json) -> float | None:
        """Return a row's change, unless it is one of many and is too uncertain to mean anything."""
        is_guess = entry["verdict"] in OPEN and not bounds(entry["low"], entry["high"])
        return None if is_guess and self.is_long else entry["change"]


def name(entry: Json) -> str:
    return subject(entry["metric"], entry["params"])


def change_text(entry: Json) -> str:
    """Format a row's change, which has no percentage if it started from zero."""
    is_from_zero = entry["change"] is None and entry.get("base") == 0 and entry.get("head")
    return "from zero" if is_from_zero else percent(entry["change"])


def _place(entry: Json) -> tuple[int, float]:
    size = 0.0
    if entry["verdict"] in ("worse", "better"):
        size = float("inf") if entry["change"] is None else abs(entry["change"])
    return _ROW_ORDER.index(entry["verdict"]), -size


def _more(entries: list[Json]) -> str:
    return f", and {len(entries) - 1:,} more" if len(entries) > 1 else ""


def _is_telling(entry: Json) -> bool:
    """Whether a figure that is not judged, and is not one more time, has plainly moved."""
    if entry["verdict"] != "not judged" or entry["unit"] == "seconds" or "/s" in entry["unit"]:
        return False
    low, high = entry["low"], entry["high"]
    return (low is not None and low > 0.05) or (high is not None and high < -0.05)
