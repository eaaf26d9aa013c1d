"""What a run with an answer found, for a terminal, a pull request or a spreadsheet."""

from collections.abc import Iterator

from sweepd.analysis.formats.profiles import ROWS_BELOW_A_VERDICT, format_profile
from sweepd.analysis.formats.sheets import (
    Style,
    csv_table,
    markdown_log,
    markdown_text,
    page,
    param_cells,
    param_headings,
    param_names,
    printable,
)
from sweepd.analysis.phrases import (
    Sheet,
    change_interval,
    comparison_caveats,
    comparison_entries,
    percent,
    quantity,
)
from sweepd.model.base.builds import BuildLabel, described
from sweepd.model.base.values import Json, label

# A forge refuses a comment of more than about 65,000 characters.
_MAX_ROWS = 200
_FIGURES = ["metric", "verdict", "unit", "base", "head", "change", "low", "high", "pairs"]

# What a script finds when the run ended before its strategy could answer.
_NO_ANSWER: dict[str, Json] = {
    "compare": {"verdict": "undecided", "passes": False, "comparisons": []},
    "bisect": {"culprit": None, "change": None},
    "profile": {"profiler": None, "functions": []},
    "noise": {"methods": [], "advice": ""},
    "time": {"fastest": None, "tied": [], "commands": []},
}
_SHOWN = ("worse", "better", "missing", "added", "undecided")
_CELL_CHARACTERS, _NOTE_CHARACTERS, _NOTES_SHOWN = 200, 1000, 20
MAX_COMMENT_BYTES = 50_000


def final_answer(run: Json) -> Json:
    """Of an ended compare, bisect or profile, whether or not it got as far as one."""
    failure = "" if run["phase"] == "succeeded" else run["reason"] or run["phase"]
    found = run["answer"] or _NO_ANSWER[run["kind"]]
    answer = {"run": run["id"], **found, "reason": run["reason"], "failure": failure or None}
    answer["build_labels"] = run.get("build_labels", {})
    answer["warnings"] = run.get("warnings", [])
    return answer


def format_comparison(answer: Json, style: Style) -> str:
    """In any style but JSON."""
    entries = comparison_entries(answer)
    if style == "csv":
        names = param_names(entry["params"] for entry in entries)
        cells = ([*map(e["params"].get, names), *map(e.get, _FIGURES)] for e in entries)
        return csv_table([*param_headings(names, _FIGURES), *_FIGURES], cells)
    rest = []
    if style == "markdown" and answer["comparisons"]:
        # A benchmark that came or went is told of once, by the metric that is judged.
        judged = {each["name"] for each in answer["comparisons"]}
        rest = [e for e in entries if e["verdict"] == "not judged" or e["name"] not in judged]
        entries = [e for e in entries if e["verdict"] != "not judged" and e["name"] in judged]
    top, folded = entries[:_MAX_ROWS], rest[: max(0, _MAX_ROWS - len(entries))]
    hidden = len(entries) + len(rest) - len(top) - len(folded)
    notes = list(_comparison_notes(answer, hidden, style))
    parts = [_heading(answer, style), _table(top, style, notes), *_fold(folded)]
    return "\n\n".join(filter(None, parts))


def _fold(entries: list[Json]) -> list[str]:
    summary = f"<details><summary>{len(entries)} more</summary>"
    return [summary, _table(entries, "markdown", []), "</details>"] if entries else []


def comparison_comment(answer: Json, log: str = "") -> str:
    """Markdown that a forge will take, with all but the news folded away.

    `log` is the end of that of whatever failed.
    """
    entries = [] if answer["failure"] else comparison_entries(answer)
    news = [each for each in entries if each["verdict"] in _SHOWN] or answer["comparisons"][:5]
    news = news if entries else []
    shown = set(map(id, news))
    rest = [each for each in entries if id(each) not in shown]
    commits = f"Head `{answer['head']}` against base `{answer['base']}`."
    below = [profile_below(answer, "markdown"), log_below(log)]
    most = _MAX_ROWS
    while True:
        top, folded = news[:most], rest[: max(0, most - len(news))]
        notes = list(_comparison_notes(answer, len(entries) - len(top) - len(folded), "markdown"))
        notes = [_clipped(each, _NOTE_CHARACTERS) for each in notes[: min(_NOTES_SHOWN, most + 2)]]
        parts = [_heading(answer, "markdown"), commits, _table(top, "markdown", notes), *below]
        text = "\n\n".join(filter(None, [*parts, *_fold(folded)]))
        if len(text.encode()) <= MAX_COMMENT_BYTES or not most:
            return text
        most //= 2


def profile_below(answer: Json, style: Style) -> str:
    if not (profile := answer.get("profile")):
        return ""
    labelled = profile | {"build_labels": answer["build_labels"]}
    return format_profile(labelled, style, ROWS_BELOW_A_VERDICT)


def log_below(log: str) -> str:
    return f"The end of the log:\n\n{markdown_log(log)}" if log.strip() else ""


def _clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _table(entries: list[Json], style: Style, notes: list[str]) -> str:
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
        rows = [[_clipped(cell, _CELL_CHARACTERS) for cell in row] for row in rows]
    return page(style, header, rows, range(len(names) + 1, len(header) - 1), notes)


def _heading(answer: Json, style: Style) -> str:
    verdict = "failed" if answer["failure"] else answer["verdict"]
    head, base = (BuildLabel.of(answer[side], answer) for side in ("head", "base"))
    title = f"{head.short} against {base.short}: {verdict}"
    return f"**{markdown_text(title)}**" if style == "markdown" else printable(title)


def _comparison_notes(answer: Json, hidden: int, style: Style) -> Iterator[str]:
    if hidden:
        yield f"{hidden} more rows are not shown; --format csv or json has them."
    yield from [answer["failure"]] if answer["failure"] else comparison_caveats(answer)
    yield from _warnings(answer, style)
    yield from described({side: answer[side] for side in ("base", "head")}, answer)


def _warnings(answer: Json, style: Style) -> list[str]:
    """A terminal has shown the run's warnings already, but Markdown is read somewhere else."""
    warnings = answer.get("warnings", ()) if style == "markdown" else ()
    return [f"Warning: {warning}" for warning in warnings]


def format_sheet(sheet: Sheet, style: Style) -> str:
    if style == "csv":
        return csv_table(sheet.header, sheet.rows)
    return page(style, sheet.header, sheet.rows, sheet.figures, sheet.lines)


def format_bisection(answer: Json, style: Style) -> str:
    def listed(commits: list[str]) -> list[str]:
        return [f"  {BuildLabel.of(commit, answer)}" for commit in commits]

    lines = [answer["reason"]]
    if culprit := answer["culprit"]:
        lines = [f"{culprit} is the culprit", *listed([culprit])]
    ends = answer["ends"]["comparisons"]
    if answer["metric"]:
        ends = [
            e for e in ends if (e["metric"], e["params"]) == (answer["metric"], answer["params"])
        ]
    if answer["culprit"] or answer["change"] is not None:
        lines.append(f"At the step: {_change_line(answer)}")
    lines += [f"End to end: {_change_line(entry)}" for entry in ends[:10]]
    lines += described({"good": answer["ends"]["base"], "bad": answer["ends"]["head"]}, answer)
    lines += [*comparison_caveats(answer["ends"]), *_warnings(answer, style)]
    if answer["suspects"]:
        lines += ["Suspects, oldest first:", *listed(answer["suspects"])]
    if answer["skipped"]:
        lines += ["Skipped, as they fail:", *listed(answer["skipped"])]
    if style == "markdown":
        return "\n".join(
            "  " * line.startswith("  ") + f"- {markdown_text(line.strip())}" for line in lines
        )
    return "\n".join(map(printable, lines))


def _change_line(entry: Json) -> str:
    subject = " ".join(filter(None, [entry["metric"], label(entry["params"])]))
    return f"{subject} {percent(entry['change'])} ({change_interval(entry)}), {entry['verdict']}"
