"""What a run with an answer found, for a terminal, a pull request or a spreadsheet."""

from collections.abc import Iterator

from sweepd.analysis.formats.sheets import (
    Style,
    csv_table,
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
_MOST_ROWS = 200
_FIGURES = ["metric", "verdict", "unit", "base", "head", "change", "low", "high", "pairs"]


def format_comparison(answer: Json, style: Style) -> str:
    """In any style but JSON."""
    entries = comparison_entries(answer)
    names = param_names(entry["params"] for entry in entries)
    if style == "csv":
        cells = ([*map(e["params"].get, names), *map(e.get, _FIGURES)] for e in entries)
        return csv_table([*param_headings(names, _FIGURES), *_FIGURES], cells)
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
        for entry in entries[:_MOST_ROWS]
    ]
    notes = list(_comparison_notes(answer, len(entries) - len(rows)))
    body = page(style, header, rows, range(len(names) + 1, len(header) - 1), notes)
    verdict = "failed" if answer["failure"] else answer["verdict"]
    head, base = (BuildLabel.of(answer[side], answer) for side in ("head", "base"))
    title = f"{head.short} against {base.short}: {verdict}"
    heading = f"**{markdown_text(title)}**" if style == "markdown" else printable(title)
    return f"{heading}\n\n{body}".rstrip()


def _comparison_notes(answer: Json, hidden: int) -> Iterator[str]:
    if hidden:
        yield f"{hidden} more rows are not shown; --format csv or json has them."
    yield from [answer["failure"]] if answer["failure"] else comparison_caveats(answer)
    yield from described({side: answer[side] for side in ("base", "head")}, answer)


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
    if not answer["metric"]:
        lines += answer["ends"].get("notes", ())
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
