"""Commands for a sweep's results over builds."""

from pathlib import Path

import click

from sweepd.analysis.history.wording import (
    MIN_POINTS,
    findings,
    is_open,
    machine_move,
    range_start,
    size,
    standing,
    subject,
    tally,
    urgency,
    verdict_text,
)
from sweepd.analysis.phrases import quantity, short, some
from sweepd.analysis.profiles.wording import heading, profile_lines
from sweepd.analysis.sheets import (
    STYLES,
    Style,
    csv_table,
    markdown_text,
    page,
    param_headings,
    param_names,
    printable,
)
from sweepd.cli.asv_folder import pack_asv_results
from sweepd.cli.common import Session, command, note, pairs
from sweepd.cli.history_lines import fetch_history
from sweepd.cli.result_formats import statistic_cells
from sweepd.client._transport import segment
from sweepd.model.base.builds import BuildLabel, described
from sweepd.model.base.errors import Refused
from sweepd.model.base.files import MAX_DATA_BYTES, parse_toml, read_text
from sweepd.model.base.projects import PROJECT_FILE, repository_top
from sweepd.model.base.values import Json, Machine, as_text, label

BUILDS_TO_PRINT = 20
SERIES_TO_PRINT = 30
_CSV_COLUMNS = ["build", "metric", "value", "unit", "better"]


def _route(name: str, action: str) -> str:
    if not name or "/" in name or name.endswith(".toml"):
        raise Refused(f"{name!r} is not a sweep's name; give its `name`, or its file's stem")
    return f"/sweeps/{segment(name)}/{action}"


@command("history")
@click.argument("name")
@click.option("--metric", metavar="METRIC", help="Only this metric.")
@click.option(
    "--only", multiple=True, metavar="NAME=VALUE", help="Only these points; * is any text."
)
@click.option("--limit", type=click.IntRange(1), metavar="N", help="The latest N builds.")
@click.option("--format", "style", type=click.Choice(STYLES), default="table")
def history(
    session: Session,
    name: str,
    metric: str | None,
    only: list[str],
    limit: int | None,
    style: Style,
) -> None:
    """Show a sweep's results by build."""
    session = Session(session.client, session.wants_json or style == "json")
    if not session.wants_json and style != "csv":
        limit = limit or BUILDS_TO_PRINT
    found = fetch_history(session.client, _route(name, "history"), metric=metric, limit=limit)
    if only:
        found["series"] = _matching(found["series"], only)
    session.show(found, _as_csv if style == "csv" else lambda each: _as_tables(each, style))
    if any(len(series["points"]) == found["limit"] for series in found["series"]):
        note(f"only the latest {found['limit']} builds are shown; see --limit and --metric")


def _matching(series: list[Json], only: list[str]) -> list[Json]:
    """Keep the series whose parameters each match one of the patterns that `--only` gives them."""
    from sweepd.model.run.grid import Patterns

    for name in dict(pairs("--only", only)):
        texts = [text for own, text in pairs("--only", only) if own == name]
        series = [each for each in series if name in each["params"]]
        values = [as_text(each["params"][name]) for each in series]
        wanted = Patterns(texts, values)
        series = [each for each, value in zip(series, values, strict=True) if value in wanted]
        if not series:
            raise Refused(f"--only {name}={texts[0]}: matches no series; `*` stands for any text")
    return series


def _as_tables(found: Json, style: Style) -> str:
    every = found["series"]
    telling = [each for each in every if each["judged"] or each["changes"] or each["suspects"]]
    shown = sorted(telling or every, key=lambda each: urgency(each["changes"], each["suspects"]))
    parts = [_series_table(series, found, style) for series in shown[:SERIES_TO_PRINT]]
    if hidden := len(every) - len(parts):
        parts.append(f"{hidden} more series are not shown; see --only, --metric or --format csv.")
    if len(standings := [_standing(each, found) for each in every if each["watched"]]) > 1:
        counts = ", ".join(f"{count} {word}" for word, count in tally(standings).items())
        parts.append(f"Of {len(standings)} watched series: {counts}.")
    return "\n\n".join(parts)


def _standing(series: Json, reply: Json) -> str:
    is_cut = len(series["points"]) == reply["limit"]
    builds = MIN_POINTS if is_cut else len(series["points"])
    return standing(series["changes"], bool(series["suspects"]), builds)


def _series_table(series: Json, reply: Json, style: Style) -> str:
    marks = {each["build"]: f"{size(each['change'])} suspect" for each in series["suspects"]}
    marks |= {change["build"]: _mark(change) for change in series["changes"]}
    builds = [BuildLabel.of(each["build"], reply) for each in series["points"]]
    rows = [
        [
            build.short,
            *statistic_cells(each, series["unit"]),
            marks.get(build.build, ""),
            build.about,
        ]
        for build, each in zip(builds, series["points"], strict=True)
    ]
    off_branch = "None of its builds is a commit of the sweep's branch."
    notes = _series_notes(series, reply) if rows else [off_branch]
    title = subject(series)
    above = f"**{markdown_text(title)}**\n" if style == "markdown" else printable(title)
    header = ["build", "median", "95% interval", "samples", ""]
    header, rows = _with_commits(header, rows)
    return f"{above}\n{page(style, header, rows, range(1, 4), notes)}"


def _series_notes(series: Json, reply: Json) -> list[str]:
    shown = {point["build"] for point in series["points"]}
    notes = [
        f"earlier, at {BuildLabel.of(change['build'], change).short}: {_mark(change)}"
        for change in series["changes"]
        if is_open(change) and change["build"] not in shown
    ]
    notes += [
        f"{short(each['build'], reply)} looks {each['verdict']}, but is not yet a change"
        for each in series["suspects"]
    ]
    if sum(map(is_open, series["changes"])) > 1:
        notes.append(f"the open changes together: {verdict_text(series['changes'], [])}")
    if series["watched"] and _standing(series, reply) == "steady":
        notes.append("no open change" if series["changes"] else "no change found")
    if series["watched"] and _standing(series, reply) == "too new":
        notes.append(f"changes are looked for from {MIN_POINTS} builds on; `compare` judges two")
    return notes + _machine_notes(series["points"], reply)


def _with_commits(header: list[str], rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """End each row with its commit's date and subject, which other builds do not have."""
    if any(row[-1] for row in rows):
        return [*header, "commit"], rows
    return header, [row[:-1] for row in rows]


def _machine_notes(points: list[Json], reply: Json) -> list[str]:
    builds: dict[Machine, list[str]] = {}
    for point in points:
        if point["machine"]:
            builds.setdefault(Machine(**point["machine"]), []).append(short(point["build"], reply))
    if len(builds) < 2:
        return []
    return [f"on {machine}: {some(names, 3)}" for machine, names in builds.items()]


def _mark(change: Json) -> str:
    text = f"{size(change['change'])} {change['verdict']}"
    if start := range_start(change):
        text += f" somewhere after {BuildLabel.of(start, change).short}"
    return ", ".join(filter(None, [text, _state(change)]))


def _state(change: Json) -> str:
    outcome = {True: "confirmed", False: "not reproduced", None: "unconfirmed"}[change["confirmed"]]
    if change["culprit"]:
        outcome = f"culprit {BuildLabel.of(change['culprit'], change).short}"
    since = change["since"] and BuildLabel.of(change["since"], change).short
    remarks = {
        f"creep since {since}" if since else "creep": change["kind"] == "creep",
        "the machine changed": change["machine_change"],
        f"{outcome} (run {change['run']})": change["run"],
        "accepted": change["accepted"],
    }
    return ", ".join(remark for remark, applies in remarks.items() if applies)


def _as_csv(found: Json) -> str:
    """Format a history as the CSV that `import` reads."""
    every = found["series"]
    origins = [{"executor": series["executor"], "set": label(series["set"])} for series in every]
    is_plain = all(origin == {"executor": "local", "set": ""} for origin in origins)
    taken = [*_CSV_COLUMNS, "executor", "set"]
    points = [
        dict(zip(param_headings(series["params"], taken), series["params"].values(), strict=True))
        | ({} if is_plain else origin)
        for series, origin in zip(every, origins, strict=True)
    ]
    names = param_names(points)
    rows = (
        [point["build"], series["metric"], point["median"], series["unit"], series["better"]]
        + [params.get(name) for name in names]
        for series, params in zip(every, points, strict=True)
        for point in series["points"]
    )
    return csv_table([*_CSV_COLUMNS, *names], rows)


@command("changes")
@click.argument("name")
def changes(session: Session, name: str) -> None:
    """List the steps and creep found in a sweep's history."""
    session.show(session.client.get(_route(name, "changes")), _changes_table)
    if not session.wants_json:
        latest = session.client.get(_route(name, "history"), limit=1)["series"]
        doubted = [series for series in latest if series["suspects"]]
        if doubted:
            doubted.sort(key=lambda series: urgency([], series["suspects"]))
            names = [f"{subject(each)} {size(each['suspects'][0]['change'])}" for each in doubted]
            note(
                f"a build looks off in {len(doubted)} series, but is not yet a change: "
                f"{printable(some(names))}; see `history`"
            )


def _changes_table(found: list[Json]) -> str:
    header = ["build", "series", "before", "after", "change", "verdict", ""]
    header, rows = _with_commits(header, list(map(_change_row, findings(found))))
    moves = list(dict.fromkeys(filter(None, map(machine_move, found))))
    culprits = (line for each in found for line in described({"culprit": each["culprit"]}, each))
    notes = [*moves, *dict.fromkeys(culprits)]
    parts = [page("table", header, rows, range(2, 5), notes) or "No changes."]
    for change in found:
        if (profile := change["profile"]) and is_open(change):
            lines = [f"{heading(profile, change)}:", *(f"  {x}" for x in profile_lines(profile))]
            parts.append("\n".join(map(printable, lines)))
    return "\n\n".join(parts)


def _change_row(finding: Json) -> list[str]:
    levels = (finding["before"], finding["after"])
    build = BuildLabel.of(finding["build"], finding)
    start = range_start(finding)
    return [
        f"{BuildLabel.of(start, finding).short}..{build.short}" if start else build.short,
        finding["subject"],
        *("" if level is None else quantity(level, finding["unit"]) for level in levels),
        size(finding["change"]),
        finding["verdict"],
        _state(finding),
        "" if start else build.about,
    ]


@command("accept")
@click.argument("name")
@click.argument("build")
def accept(session: Session, name: str, build: str) -> None:
    """Acknowledge the changes at a build. Their new level becomes the reference."""
    session.show(session.client.post(_route(name, "accept"), {"build": build}), _changes_table)


@command("import")
@click.argument("name")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--executor", metavar="NAME", help="Whose series to join. Default: the sweep's.")
@click.option("--set", "set_", multiple=True, metavar="NAME=VALUE", help="The series' --set.")
@click.option("--before", is_flag=True, help="Put new builds before those already there.")
@click.option("--announce/--no-announce", default=True, help="Tell reporters of its old changes.")
@click.option("--decimal", type=click.Choice([".", ","]), help="If the file leaves it in doubt.")
def import_(session: Session, name: str, file: Path, set_: list[str], **options: object) -> None:
    """Load older results from a CSV, asv's results folder or github-action-benchmark's data.js."""
    text = pack_asv_results(file) or read_text(file, MAX_DATA_BYTES)
    body = {"text": text, "path": file.resolve().name if file.is_dir() else file.name, **options}
    if _is_own_suite(name):
        body["as_suite"] = True
    done = session.client.post(_route(name, "import"), body | {"set": dict(pairs("--set", set_))})
    session.show(done, _import_summary)
    for series in [each for each in done["created"] if each["resembles"]][:SERIES_TO_PRINT]:
        # In quotes, a no-break space shows as its escape.
        new, old = (repr(subject(each)) for each in (series, series["resembles"]))
        note(f"warning: {new} is a new series, apart from {old}")
    if left_out := done["left_out"]:
        for part in left_out[:5]:
            note(f"left out: {printable(part)}")
        if left_out[5:]:
            note(f"left out: {len(left_out[5:])} more; see --json")
    if off := done["off_branch"]:
        note(f"warning: {len(off)} builds are off the branch and do not count, such as {off[0]}")


def _is_own_suite(name: str) -> bool:
    """Tell whether this repository's `sweepd.toml` is a suite of that name."""
    top = repository_top(Path.cwd())
    if not (top and (path := top / PROJECT_FILE).is_file()):
        return False
    keys = parse_toml(read_text(path), str(path))
    return "suite" in keys and keys.get("name", top.name) == name


def _import_summary(done: Json) -> str:
    lines = ["imported {values} values: {series} series, {builds} builds".format_map(done)]
    if created := done["created"]:
        beside = f", beside {done['existing']} that the sweep had" if done["existing"] else ""
        lines.append(f"created {len(created)} series{beside}:")
        lines += [f"  {printable(subject(each))}" for each in created[:SERIES_TO_PRINT]]
        if more := len(created[SERIES_TO_PRINT:]):
            lines.append(f"  and {more} more; see --json")
    return "\n".join(lines)
