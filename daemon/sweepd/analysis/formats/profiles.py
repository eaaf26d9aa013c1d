"""A profile for a terminal, a pull request or a spreadsheet."""

from sweepd.analysis.formats.sheets import Style, csv_table, markdown_text, page, printable
from sweepd.analysis.phrases import Sheet
from sweepd.analysis.profiles import wording
from sweepd.model.base.builds import described
from sweepd.model.base.values import Json

ROWS_ALONE, ROWS_BELOW_A_VERDICT = 15, 5
_COLUMNS = ["name", "file", "unit", "base", "head", "change", "low", "high", "significant"]


def format_profile(profile: Json, style: Style, most: int = ROWS_ALONE) -> str:
    """In any style but JSON."""
    if style == "csv":
        return csv_table(
            _COLUMNS, ([each[key] for key in _COLUMNS] for each in profile["functions"])
        )
    title = wording.heading(profile)
    heading = f"**{markdown_text(title)}**" if style == "markdown" else printable(title)
    return f"{heading}\n\n{page(style, *profile_sheet(profile, most))}".rstrip()


def profile_sheet(profile: Json, most: int = ROWS_ALONE) -> Sheet:
    """Of two builds, it has only the functions that changed."""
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
