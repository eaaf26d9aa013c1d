"""The answers of compare, bisect, profile, noise and time, each as a type that reads its JSON.

A run's kind says which type its answer has. The command line imports this module, so it must not
import numpy or pydantic.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from sweepd.analysis.digest import MAX_PLAIN_ROWS, UNCOMPARED, Digest, change_text, name
from sweepd.analysis.phrases import (
    Sheet,
    bounds,
    change_interval,
    interval,
    quantity,
    share,
    some,
    told_apart,
)
from sweepd.analysis.profiles import wording
from sweepd.analysis.sheets import (
    Style,
    csv_table,
    fitted_table,
    is_too_wide,
    markdown_log,
    markdown_text,
    page,
    param_cells,
    param_headings,
    param_names,
    title_line,
    wrapped,
)
from sweepd.model.base.builds import BuildLabel, described
from sweepd.model.base.values import Json, label
from sweepd.model.base.words import shortened
from sweepd.model.run.kinds import Kind

_DONE, _FAILED, _WORSE, _UNDECIDED = 0, 1, 3, 4
"""The exit statuses that an answer can have."""


@dataclass(frozen=True)
class Answer(ABC):
    """What a run found, or that it ended before it found anything."""

    kind: ClassVar[Kind]
    EMPTY: ClassVar[Json]
    """What a script finds when the run ended before its strategy could answer."""

    json: Json
    """What `--json` prints: the stored answer, with the run's id, failure and warnings."""
    is_empty: bool = False

    @classmethod
    def of(cls, run: Json) -> Self:
        """Read the answer from the record of a run of this kind."""
        failure = None if run["phase"] == "succeeded" else run["reason"] or run["phase"]
        json = {
            "run": run["id"],
            **(run["answer"] or cls.EMPTY),
            "reason": run["reason"],
            "failure": failure,
            "build_labels": run.get("build_labels", {}),
            "warnings": run.get("warnings", []),
        }
        return cls(json, is_empty=not run["answer"])

    @property
    def failure(self) -> str | None:
        """Why the run did not succeed, or None if it did."""
        return self.json.get("failure")

    @property
    def profile(self) -> Json | None:
        """The run's profile, if it made one."""
        return self.json.get("profile")

    @property
    def profiles(self) -> list[Json]:
        """That profile, and then those of a suite's other benchmarks that changed."""
        return [self.profile, *self.json.get("other_profiles", ())] if self.profile else []

    @property
    def is_partial(self) -> bool:
        """Whether the run has not concluded, so that this is only how it stands so far."""
        return bool(self.json.get("is_partial"))

    def exit_status(self) -> int:
        return _FAILED if self.failure else _DONE

    def highlights(self) -> list[str]:
        """Return the few words that follow a run's name in a message."""
        return []

    def caveats(self) -> list[str]:
        """Return what must be said wherever the answer is."""
        return []

    @classmethod
    def abridged(cls, stored: Json) -> Json:
        """Return a stored answer as a list of runs carries it, without a long one's quiet rows."""
        return stored

    @abstractmethod
    def table(self, style: Style) -> str:
        """Format an answer that is not empty, in any style but JSON."""

    def _profile_below(self, style: Style) -> str:
        shown = () if style == "csv" else self.profiles
        return _paragraphs(*(self._brief_profile(each, style) for each in shown))

    def _brief_profile(self, profile: Json, style: Style) -> str:
        labelled = profile | {"build_labels": self.json["build_labels"]}
        text = format_profile(labelled, style, ROWS_BELOW_A_VERDICT)
        if style == "table" and is_too_wide(text):
            lines = wording.profile_lines(labelled, ROWS_BELOW_A_VERDICT)
            return _paragraphs(wrapped([wording.heading(labelled)]), wrapped(lines))
        return text

    def _warnings(self, style: Style) -> list[str]:
        # A terminal has shown the run's warnings already, but Markdown is read somewhere else.
        warnings = self.json.get("warnings", ()) if style == "markdown" else ()
        return [f"Warning: {warning}" for warning in warnings]


# A forge refuses a comment of more than about 65,000 characters.
MAX_COMMENT_BYTES = 50_000
_MAX_ROWS, _MAX_NOTES = 200, 20
_MAX_CELL_LENGTH, _MAX_NOTE_LENGTH = 200, 1000
_CSV_COLUMNS = ["metric", "verdict", "unit", "base", "head", "change", "low", "high", "pairs"]
_MAX_ROWS_OF_A_KIND = 20
_MAX_ROWS_IN_A_LIST = 8


class Comparison(Answer):
    kind = "compare"
    EMPTY: ClassVar[Json] = {"verdict": "undecided", "passes": False, "comparisons": []}

    @cached_property
    def digest(self) -> Digest:
        return Digest(self.json)

    @classmethod
    def abridged(cls, stored: Json) -> Json:
        digest = Digest(stored)
        if len(digest.entries) <= MAX_PLAIN_ROWS:
            return stored
        lists: dict[str, list[Json]] = {key: [] for key in ("comparisons", "others", *UNCOMPARED)}
        news = digest.news[:_MAX_ROWS_IN_A_LIST]
        for each in news:
            is_judged = each["verdict"] not in UNCOMPARED
            entry = {k: v for k, v in each.items() if k != ("values" if is_judged else "verdict")}
            lists["comparisons" if is_judged else each["verdict"]].append(entry)
        brief = stored | lists | {"omitted": len(digest.entries) - len(news)}
        brief.pop("other_profiles", None)
        if "in_turn" in brief:  # It may name every workload.
            brief["in_turn"] = stored["in_turn"][:_MAX_ROWS_IN_A_LIST]
        if profile := stored.get("profile"):
            brief["profile"] = profile | {"functions": profile["functions"][:ROWS_BELOW_A_VERDICT]}
        return brief

    def exit_status(self) -> int:
        if self.failure or self.json.get("failed"):
            return _FAILED
        if self.json.get("passes"):
            return _DONE
        return {"worse": _WORSE, "undecided": _UNDECIDED}.get(self.json["verdict"], _DONE)

    def highlights(self) -> list[str]:
        return [f"verdict: {self.json['verdict']}"]

    def caveats(self) -> list[str]:
        answer = self.json
        caveats = [*self.digest.remarks(), *answer.get("notes", ())]
        if answer["failed_items"] and not self.digest.is_suite:
            caveats.append(f"{answer['failed_items']} items failed, and their pairs are left out.")
        if (tolerance := answer.get("tolerance")) is not None:
            caveats.append(
                f"The tolerance is {100 * tolerance:g}%. The chance of a wrong pass is at most "
                "2.5%, as is that of a false alarm."
            )
        if answer["verdict"] == "undecided" and answer.get("passes"):
            caveats.append("It passes only because undecided is set to pass.")
        return caveats

    def table(self, style: Style) -> str:
        digest = self.digest
        if style == "csv":
            entries = digest.entries
            names = param_names(entry["params"] for entry in entries)
            cells = ([*map(e["params"].get, names), *map(e.get, _CSV_COLUMNS)] for e in entries)
            return csv_table([*param_headings(names, _CSV_COLUMNS), *_CSV_COLUMNS], cells)
        if style == "markdown":
            return self._markdown()
        rows, hidden = _first_of_each_kind(digest.news) if digest.is_long else (digest.entries, [])
        return _paragraphs(
            wrapped([self._heading(style)]),
            self._rows(rows, style),
            wrapped(hidden),
            self._profile_below(style),
            wrapped(filter(None, [self._tally(), *self._notes(0, style)])),
        )

    def comment(self, log: str = "") -> str:
        """Return Markdown for a pull request. `log` is the end of the log of whatever failed."""
        commits = f"Head `{self.json['head']}` against base `{self.json['base']}`."
        return self._markdown(commits, log_below(log))

    def _markdown(self, preface: str = "", log: str = "") -> str:
        """Return Markdown that a forge will take, with all but the news folded away."""
        has_rows = self.is_partial or not self.failure
        news, rest = (self.digest.news, self.digest.rest) if has_rows else ([], [])
        max_rows = _MAX_ROWS
        while True:
            top, hidden = _first_of_each_kind(news, min(max_rows, _MAX_ROWS_OF_A_KIND))
            folded = rest[: max(0, max_rows - len(top))]
            notes = [*hidden, *self._notes(len(rest) - len(folded), "markdown")]
            notes = [shortened(n, _MAX_NOTE_LENGTH) for n in notes[: min(_MAX_NOTES, max_rows + 2)]]
            text = _paragraphs(
                self._heading("markdown"),
                preface,
                self._rows(top, "markdown"),
                self._profile_below("markdown"),
                markdown_text(self._tally()),
                page("markdown", [], [], (), notes),
                log,
                self._folded(folded),
            )
            if len(text.encode()) <= MAX_COMMENT_BYTES or not max_rows:
                return text
            max_rows //= 2

    def _heading(self, style: Style) -> str:
        verdict = self.json["verdict"]
        if self.is_partial:
            verdict = "no verdict; these are the pairs so far"
        elif self.failure or self.json.get("failed"):
            verdict = "worse, and failed" if verdict == "worse" else "failed"
        head, base = (BuildLabel.of(self.json[side], self.json) for side in ("head", "base"))
        return title_line(f"{head.short} against {base.short}: {verdict}", style)

    def _tally(self) -> str:
        is_counted = self.digest.is_long and (self.is_partial or not self.failure)
        return self.digest.tally() if is_counted else ""

    def _notes(self, hidden_rows: int, style: Style) -> Iterator[str]:
        yield from [self.failure] if self.failure else self.caveats()
        if hidden_rows:
            yield f"{hidden_rows:,} more rows are not shown; --format csv or json has them."
        yield from self._warnings(style)
        yield from described({side: self.json[side] for side in ("base", "head")}, self.json)

    def _rows(self, entries: list[Json], style: Style) -> str:
        """Tabulate entries: with a column for each parameter if they are few and that fits."""
        if not entries:
            return ""
        digest = self.digest
        figures = [
            [
                *(quantity(entry[side], entry["unit"]) for side in ("base", "head")),
                change_text(entry | {"change": digest.change(entry)}),
                change_interval(entry),
                str(entry["pairs"]),
                entry["verdict"],
            ]
            for entry in entries
        ]
        header = ["base", "head", "change", "95% interval", "pairs", "verdict"]
        if not digest.is_long:
            names = param_names(entry["params"] for entry in entries)
            rows = [
                [*param_cells(entry["params"], names), entry["metric"], *own]
                for entry, own in zip(entries, figures, strict=True)
            ]
            right = range(len(names) + 1, len(names) + len(header))
            if style == "markdown":
                rows = [[shortened(cell, _MAX_CELL_LENGTH) for cell in row] for row in rows]
            text = page(style, [*names, "metric", *header], rows, right)
            if style == "markdown" or not is_too_wide(text):
                return text
        header = ["benchmark" if digest.is_suite else "metric", *header]
        titles = list(map(digest.title, entries))
        short = told_apart(titles, _MAX_CELL_LENGTH)
        rows = [[short[title], *own] for title, own in zip(titles, figures, strict=True)]
        right = range(1, len(header) - 1)
        return (
            page(style, header, rows, right)
            if style == "markdown"
            else fitted_table(header, rows, right)
        )

    def _folded(self, entries: list[Json]) -> str:
        if not entries:
            return ""
        summary = f"<details><summary>{len(entries)} more</summary>"
        return _paragraphs(summary, self._rows(entries, "markdown"), "</details>")


def _first_of_each_kind(
    entries: list[Json], most: int = _MAX_ROWS_OF_A_KIND
) -> tuple[list[Json], list[str]]:
    """Return the first few rows of each verdict, and a line for each verdict that has more."""
    rows, lines = [], []
    for verdict, group in itertools.groupby(entries, lambda entry: entry["verdict"]):
        alike = list(group)
        rows += alike[:most]
        if len(alike) > most:
            lines.append(f"And {len(alike) - most:,} more {verdict}; --format csv lists them.")
    return rows, lines


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def log_below(log: str) -> str:
    return f"The end of the log:\n\n{markdown_log(log)}" if log.strip() else ""


class Bisection(Answer):
    kind = "bisect"
    EMPTY: ClassVar[Json] = {"culprit": None, "change": None}

    @property
    def ends(self) -> Comparison:
        """The comparison of the good build with the bad one."""
        return Comparison(self.json["ends"])

    @classmethod
    def abridged(cls, stored: Json) -> Json:
        return stored | {"ends": Comparison.abridged(stored["ends"])}

    def exit_status(self) -> int:
        if self.failure:
            return _FAILED
        return _DONE if self.json["culprit"] else _UNDECIDED

    def highlights(self) -> list[str]:
        highlights = [f"verdict: {self.json['verdict']}"]
        if culprit := self.json["culprit"]:
            highlights.append(f"culprit: {BuildLabel.of(culprit, self.json)}")
        return highlights

    def caveats(self) -> list[str]:
        return self.ends.caveats()

    def table(self, style: Style) -> str:
        if self.failure and not self.is_partial:
            return ""
        if style == "markdown":
            text = "\n".join(
                f"{'  -' if line.startswith('  ') else '-'} {markdown_text(line.strip())}"
                for line in self._lines(style)
            )
        else:
            text = wrapped(self._lines(style))
        return _paragraphs(text, self._profile_below(style))

    def _lines(self, style: Style) -> Iterator[str]:
        answer, ends = self.json, self.ends.json

        def listed(heading: str, commits: list[str]) -> list[str]:
            lines = [f"  {BuildLabel.of(commit, answer)}" for commit in commits]
            return [heading, *lines] if lines else []

        culprit = answer["culprit"]
        if culprit:
            yield from listed(f"{culprit} is the culprit", [culprit])
        else:
            yield "no culprit; this is the search so far" if self.is_partial else answer["reason"]
        if culprit or answer["change"] is not None:
            yield f"At the step: {_change_line(answer)}"
        entries = ends["comparisons"]
        if answer["metric"]:
            searched = answer["metric"], answer["params"]
            entries = [each for each in entries if (each["metric"], each["params"]) == searched]
        elif self.ends.digest.is_long:
            entries = [each for each in self.ends.digest.news if each["pairs"]]
        yield from (f"End to end: {_change_line(entry)}" for entry in entries[:10])
        if (
            not answer["metric"]
            and self.ends.digest.is_long
            and (tally := self.ends.digest.tally())
        ):
            yield f"End to end: {tally}"
        yield from described({"good": ends["base"], "bad": ends["head"]}, answer)
        yield from self.caveats()
        yield from self._warnings(style)
        yield from listed("Suspects, oldest first:", answer["suspects"])
        yield from listed("Skipped, as they fail:", answer["skipped"])


def _change_line(entry: Json) -> str:
    ends = f" ({said})" if (said := bounds(entry["low"], entry["high"])) else ""
    return f"{name(entry)} {change_text(entry)}{ends}, {entry['verdict']}"


class Profile(Answer):
    kind = "profile"
    EMPTY: ClassVar[Json] = {"profiler": None, "functions": []}

    @property
    def profile(self) -> Json | None:
        return None if self.is_empty else self.json

    def table(self, style: Style) -> str:
        return format_profile(self.json, style)


ROWS_ALONE, ROWS_BELOW_A_VERDICT = 15, 5
_PROFILE_COLUMNS = ["name", "file", "unit", "base", "head", "change", "low", "high", "significant"]


def format_profile(profile: Json, style: Style, most: int = ROWS_ALONE) -> str:
    """Format a profile in any style but JSON."""
    if style == "csv":
        return csv_table(
            _PROFILE_COLUMNS,
            ([each[key] for key in _PROFILE_COLUMNS] for each in profile["functions"]),
        )
    table = page(style, *profile_sheet(profile, most))
    return f"{title_line(wording.heading(profile), style)}\n\n{table}".rstrip()


def profile_sheet(profile: Json, most: int = ROWS_ALONE) -> Sheet:
    """Return a profile's table. For two builds, it lists only the functions that changed."""
    is_paired = len(profile["builds"]) == 2
    functions = wording.changed_functions(profile) if is_paired else profile["functions"]
    figures = ["base", "head", "change", "95% interval"] if is_paired else ["own cost", "share"]
    rows = [
        [
            *(wording.clipped(each[key] or "") for key in ("name", "file", "caller")),
            *(_changes(each) if is_paired else _costs(each, profile["head_total"])),
            wording.standing(each),
        ]
        for each in functions[:most]
    ]
    header = ["function", "file", "called from", *figures, "note"]
    if not any(row[-1] for row in rows):
        header, rows = header[:-1], [row[:-1] for row in rows]
    notes = list(wording.remarks(profile))
    if len(functions) > most:
        notes.append(f"{len(functions) - most} more functions are not shown; --json has them.")
    if most == ROWS_ALONE:  # a verdict has described them already
        roles = ("base", "head") if is_paired else ("build",)
        notes += described(dict(zip(roles, profile["builds"], strict=True)), profile)
    return Sheet(header, rows, range(3, 3 + len(figures)), notes)


def _changes(function: Json) -> list[str]:
    unit = function["unit"]
    levels = [wording.cost(function[side], unit) for side in ("base", "head")]
    return [
        *levels,
        wording.signed(function["change"], unit),
        wording.cost_interval(function, unit),
    ]


def _costs(function: Json, total: float) -> list[str]:
    return [wording.cost(function["head"], function["unit"]), f"{function['head'] / total:.1%}"]


class SheetAnswer(Answer):
    """An answer that is one table with lines below it, the same in a terminal and on a page."""

    @abstractmethod
    def sheet(self) -> Sheet: ...

    def table(self, style: Style) -> str:
        sheet = self.sheet()
        return csv_table(sheet.header, sheet.rows) if style == "csv" else page(style, *sheet)


class Noise(SheetAnswer):
    kind = "noise"
    EMPTY: ClassVar[Json] = {"methods": [], "advice": ""}

    def sheet(self) -> Sheet:
        rows = []
        for each in self.json["methods"]:
            detectable = "-" if each["detectable"] is None else share(each["detectable"])
            where = f", for {label(each['params'])}" if each["params"] else ""
            figures = [str(each["pairs"]), share(each["spread"]), detectable]
            budget = f"in {each['budget']:,} pairs{where}"
            rows.append([each["method"], each["metric"], *figures, budget])
        header = ["method", "metric", "pairs", "spread", "detectable", ""]
        return Sheet(header, rows, range(2, 5), [*self.json["notes"], self.json["advice"]])


class Timing(SheetAnswer):
    kind = "time"
    EMPTY: ClassVar[Json] = {"fastest": None, "tied": [], "commands": []}

    def sheet(self) -> Sheet:
        answer, unit = self.json, self.json["unit"]
        ordered = sorted(
            answer["commands"], key=lambda each: (each["verdict"] != "fastest", each["ratio"] or 0)
        )
        rows = [
            [e["command"], quantity(e["median"], unit), interval(e, unit), str(e["samples"])]
            for e in ordered
        ]
        header = ["command", answer["metric"], "95% interval", "runs"]
        return Sheet(header, rows, range(1, 4), [*self._sentences(*ordered), *answer["notes"]])

    def _sentences(self, best: Json, *others: Json) -> Iterator[str]:
        answer, first = self.json, _quoted(best)
        word = "faster" if answer["unit"] == "seconds" else f"better in {answer['metric']}"
        for each in others:
            if each["verdict"] == "slower":
                times = f"{ratio}x " if (ratio := _ratio(each, "ratio")) else ""
                yield f"{first} is {times}{word}{_span(each)} than {_quoted(each)}."
        if same := [_quoted(each) for each in others if each["verdict"] == "same"]:
            margin = share(answer["min_effect"])
            yield f"{first} and {some(same, 9)} are the same, to within {margin}."
        for each in others:
            if each["verdict"] == "undecided":
                text = f"Cannot tell {first} from {_quoted(each)}"
                if each["ratio"]:
                    text += f": the ratio is {_ratio(each, 'ratio')}{_span(each)}"
                yield f"{text}."


def _quoted(entry: Json) -> str:
    return f"'{entry['command']}'"


def _span(entry: Json) -> str:
    low, high = _ratio(entry, "ratio_low"), _ratio(entry, "ratio_high")
    return f" ({low} to {high})" if low and high else ""


def _ratio(entry: Json, key: str) -> str:
    if entry[key] is None or entry["ratio"] is None:
        return ""
    size = entry["ratio"]
    digits = 0 if size >= 100 else 1 if size >= 2 else 3 if abs(size - 1) < 0.05 else 2
    return f"{entry[key]:,.{digits}f}"


ANSWER_TYPES: dict[str, type[Answer]] = {
    each.kind: each for each in (Comparison, Bisection, Profile, Noise, Timing)
}


def answer_of(run: Json) -> Answer | None:
    """Return the answer that a run has reached, or None if it has none, or its kind has none."""
    answer_type = ANSWER_TYPES.get(run["kind"])
    return answer_type.of(run) if answer_type and run["answer"] else None
