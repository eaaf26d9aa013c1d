"""The answers of compare, bisect, profile, noise and time, each as a type that reads its JSON.

A run's kind says which type its answer has. The command line imports this module, so it must not
import numpy or pydantic.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

from sweepd.analysis.phrases import Sheet, change_interval, interval, percent, quantity, share, some
from sweepd.analysis.profiles import wording
from sweepd.analysis.sheets import (
    Style,
    csv_table,
    markdown_log,
    markdown_text,
    page,
    param_cells,
    param_headings,
    param_names,
    printable,
    title_line,
)
from sweepd.model.base.builds import BuildLabel, described
from sweepd.model.base.values import Json, label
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

    def exit_status(self) -> int:
        return _FAILED if self.failure else _DONE

    def highlights(self) -> list[str]:
        """Return the few words that follow a run's name in a message."""
        return []

    def caveats(self) -> list[str]:
        """Return what must be said wherever the answer is."""
        return []

    @abstractmethod
    def table(self, style: Style) -> str:
        """Format an answer that is not empty, in any style but JSON."""

    def _profile_below(self, style: Style) -> str:
        if not self.profile or style == "csv":
            return ""
        labelled = self.profile | {"build_labels": self.json["build_labels"]}
        return format_profile(labelled, style, ROWS_BELOW_A_VERDICT)

    def _warnings(self, style: Style) -> list[str]:
        # A terminal has shown the run's warnings already, but Markdown is read somewhere else.
        warnings = self.json.get("warnings", ()) if style == "markdown" else ()
        return [f"Warning: {warning}" for warning in warnings]


# A forge refuses a comment of more than about 65,000 characters.
MAX_COMMENT_BYTES = 50_000
_MAX_ROWS, _MAX_NOTES = 200, 20
_MAX_CELL_LENGTH, _MAX_NOTE_LENGTH = 200, 1000
_CSV_COLUMNS = ["metric", "verdict", "unit", "base", "head", "change", "low", "high", "pairs"]
_NEWS = ("worse", "better", "missing", "added", "undecided")
_ROW_ORDER = (*_NEWS, "within", "same", "not judged")


class Comparison(Answer):
    kind = "compare"
    EMPTY: ClassVar[Json] = {"verdict": "undecided", "passes": False, "comparisons": []}

    def exit_status(self) -> int:
        if self.failure:
            return _FAILED
        if self.json.get("passes"):
            return _DONE
        return {"worse": _WORSE, "undecided": _UNDECIDED}.get(self.json["verdict"], _DONE)

    def entries(self) -> list[Json]:
        """Return every metric with a verdict, the most severe first."""
        answer = self.json
        entries = [
            *answer["comparisons"],
            *(each | {"verdict": "not judged"} for each in answer["others"]),
            *(each | {"verdict": key} for key in ("added", "missing") for each in answer[key]),
        ]
        return sorted(entries, key=lambda entry: _ROW_ORDER.index(entry["verdict"]))

    def highlights(self) -> list[str]:
        return [f"verdict: {self.json['verdict']}"]

    def caveats(self) -> list[str]:
        answer = self.json
        caveats = list(answer.get("notes", ()))
        if answer["failed_items"]:
            caveats.append(f"{answer['failed_items']} items failed, and their pairs are left out.")
        if (tolerance := answer.get("tolerance")) is not None:
            caveats.append(
                f"The tolerance is {100 * tolerance:g}%. A false within and a false worse each "
                "have a chance of at most 2.5%."
            )
        if answer["verdict"] == "undecided" and answer.get("passes"):
            caveats.append("It passes only because undecided is set to pass.")
        return caveats

    def table(self, style: Style) -> str:
        entries = self.entries()
        if style == "csv":
            names = param_names(entry["params"] for entry in entries)
            cells = ([*map(e["params"].get, names), *map(e.get, _CSV_COLUMNS)] for e in entries)
            return csv_table([*param_headings(names, _CSV_COLUMNS), *_CSV_COLUMNS], cells)
        rest = []
        if style == "markdown" and self.json["comparisons"]:
            # A benchmark that came or went is told of once, by the metric that is judged.
            judged = {each["name"] for each in self.json["comparisons"]}
            rest = [e for e in entries if e["verdict"] == "not judged" or e["name"] not in judged]
            entries = [e for e in entries if e["verdict"] != "not judged" and e["name"] in judged]
        top, folded = entries[:_MAX_ROWS], rest[: max(0, _MAX_ROWS - len(entries))]
        notes = list(self._notes(len(entries) + len(rest) - len(top) - len(folded), style))
        table = _entry_table(top, style, notes)
        return _paragraphs(self._heading(style), table, _folded(folded), self._profile_below(style))

    def comment(self, log: str = "") -> str:
        """Return Markdown that a forge will take, with all but the news folded away.

        `log` is the end of the log of whatever failed.
        """
        entries: list[Json] = []
        news: list[Json] = []
        if not self.failure:
            entries = self.entries()
            news = [e for e in entries if e["verdict"] in _NEWS] or self.json["comparisons"][:5]
        shown = set(map(id, news))
        rest = [each for each in entries if id(each) not in shown]
        commits = f"Head `{self.json['head']}` against base `{self.json['base']}`."
        above = _paragraphs(self._heading("markdown"), commits)
        below = _paragraphs(self._profile_below("markdown"), log_below(log))
        max_rows = _MAX_ROWS
        while True:
            top, folded = news[:max_rows], rest[: max(0, max_rows - len(news))]
            notes = list(self._notes(len(entries) - len(top) - len(folded), "markdown"))
            notes = [_clipped(n, _MAX_NOTE_LENGTH) for n in notes[: min(_MAX_NOTES, max_rows + 2)]]
            text = _paragraphs(above, _entry_table(top, "markdown", notes), below, _folded(folded))
            if len(text.encode()) <= MAX_COMMENT_BYTES or not max_rows:
                return text
            max_rows //= 2

    def _heading(self, style: Style) -> str:
        verdict = "failed" if self.failure else self.json["verdict"]
        head, base = (BuildLabel.of(self.json[side], self.json) for side in ("head", "base"))
        return title_line(f"{head.short} against {base.short}: {verdict}", style)

    def _notes(self, hidden_rows: int, style: Style) -> Iterator[str]:
        if hidden_rows:
            yield f"{hidden_rows} more rows are not shown; --format csv or json has them."
        yield from [self.failure] if self.failure else self.caveats()
        yield from self._warnings(style)
        yield from described({side: self.json[side] for side in ("base", "head")}, self.json)


def _entry_table(entries: list[Json], style: Style, notes: list[str]) -> str:
    names = param_names(entry["params"] for entry in entries)
    header = [*names, "metric", "base", "head", "change", "95% interval", "pairs", "verdict"]
    rows = [
        [
            *param_cells(entry["params"], names),
            entry["metric"],
            *(quantity(entry[side], entry["unit"]) for side in ("base", "head")),
            percent(entry["change"]),
            change_interval(entry),
            str(entry["pairs"]),
            entry["verdict"],
        ]
        for entry in entries
    ]
    if style == "markdown":
        rows = [[_clipped(cell, _MAX_CELL_LENGTH) for cell in row] for row in rows]
    return page(style, header, rows, range(len(names) + 1, len(header) - 1), notes)


def _folded(entries: list[Json]) -> str:
    if not entries:
        return ""
    summary = f"<details><summary>{len(entries)} more</summary>"
    return _paragraphs(summary, _entry_table(entries, "markdown", []), "</details>")


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def log_below(log: str) -> str:
    return f"The end of the log:\n\n{markdown_log(log)}" if log.strip() else ""


class Bisection(Answer):
    kind = "bisect"
    EMPTY: ClassVar[Json] = {"culprit": None, "change": None}

    @property
    def ends(self) -> Comparison:
        """The comparison of the good build with the bad one."""
        return Comparison(self.json["ends"])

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
        if self.failure:
            return ""
        if style == "markdown":
            text = "\n".join(
                f"{'  -' if line.startswith('  ') else '-'} {markdown_text(line.strip())}"
                for line in self._lines(style)
            )
        else:
            text = "\n".join(map(printable, self._lines(style)))
        return _paragraphs(text, self._profile_below(style))

    def _lines(self, style: Style) -> Iterator[str]:
        answer, ends = self.json, self.ends.json

        def listed(heading: str, commits: list[str]) -> list[str]:
            lines = [f"  {BuildLabel.of(commit, answer)}" for commit in commits]
            return [heading, *lines] if lines else []

        culprit = answer["culprit"]
        yield from listed(f"{culprit} is the culprit", [culprit]) if culprit else [answer["reason"]]
        if culprit or answer["change"] is not None:
            yield f"At the step: {_change_line(answer)}"
        entries = ends["comparisons"]
        if answer["metric"]:
            searched = answer["metric"], answer["params"]
            entries = [each for each in entries if (each["metric"], each["params"]) == searched]
        yield from (f"End to end: {_change_line(entry)}" for entry in entries[:10])
        yield from described({"good": ends["base"], "bad": ends["head"]}, answer)
        yield from self.caveats()
        yield from self._warnings(style)
        yield from listed("Suspects, oldest first:", answer["suspects"])
        yield from listed("Skipped, as they fail:", answer["skipped"])


def _change_line(entry: Json) -> str:
    subject = " ".join(filter(None, [entry["metric"], label(entry["params"])]))
    return f"{subject} {percent(entry['change'])} ({change_interval(entry)}), {entry['verdict']}"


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
