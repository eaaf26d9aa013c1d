"""A comparison on its page: a table of changes, and for a suite the few that stand out."""

from dataclasses import dataclass

from sweepd.analysis import phrases
from sweepd.analysis.answers import Comparison
from sweepd.analysis.digest import MAX_PLAIN_ROWS, Digest, change_text, name
from sweepd.analysis.summary import relative_change
from sweepd.model.base.values import Json, label
from sweepd.web.pages.plots import Axis, Chart, Mark, metric_caption, order_axis, value_axis
from sweepd.web.pages.rendering import holds

MAX_SHOWN_ROWS, MAX_FOLDED_ROWS, MAX_UNDECIDED_ROWS = 200, 500, 10
MAX_BENCHMARKS_IN_DETAIL = 20
MAX_DOTS = 100
MAX_TITLE_LENGTH = 200
_CHANGED = ("worse", "better")


@dataclass(frozen=True)
class ComparisonTable:
    entries: list[Json]
    """Each also has its `title`, and as `dots` the change within each of its pairs."""
    axis: Axis


@dataclass(frozen=True)
class Detail:
    """One benchmark, with the figures of its pairs."""

    entry: Json
    chart: Chart
    pairs: phrases.Sheet


@dataclass(frozen=True)
class ComparisonView:
    answer: Json
    noun: str
    overview: Chart | None
    shown: ComparisonTable
    tally: str
    folded: ComparisonTable
    hidden: int
    caveats: list[str]
    details: list[Detail]


def comparison_view(comparison: Comparison, search: str | None) -> ComparisonView:
    """Lay out a comparison. A search of a long one shows the rows that it finds, news or not."""
    digest = comparison.digest
    search = search if digest.is_long else None
    if search:
        entries = [each for each in digest.entries if _is_found(each, search)]
        news = [each for each in digest.judged if _is_found(each, search)] or entries
    elif digest.is_long:
        undecided = [id(each) for each in digest.news if each["verdict"] == "undecided"]
        crowd = set(undecided) if len(undecided) > MAX_UNDECIDED_ROWS else set()
        entries, news = digest.entries, [each for each in digest.news if id(each) not in crowd]
    else:
        entries = news = digest.entries
    news = news[:MAX_SHOWN_ROWS]
    in_news = set(map(id, news))
    rest = [each for each in entries if id(each) not in in_news][:MAX_FOLDED_ROWS]
    shown = _table(digest, news, MAX_DOTS)
    detailed = [
        row
        for row in shown.entries
        if digest.is_suite and row.get("values") and (search or row["verdict"] in _CHANGED)
    ][:MAX_BENCHMARKS_IN_DETAIL]
    for number, row in enumerate(detailed):
        row["anchor"] = f"benchmark-{number}"
    return ComparisonView(
        answer=comparison.json,
        noun="Benchmark" if digest.is_suite else "Metric",
        overview=_overview(digest) if digest.is_long and not search else None,
        shown=shown,
        tally=_tally(digest) if digest.is_long and not search else "",
        folded=_table(digest, rest, 0),
        hidden=len(entries) - len(news) - len(rest),
        caveats=comparison.caveats(),
        details=list(map(_detail, detailed)),
    )


def _is_found(entry: Json, search: str) -> bool:
    return holds(f"{name(entry)} {label(entry['params'])}", search)


def _tally(digest: Digest) -> str:
    undecided = sum(each["verdict"] == "undecided" for each in digest.news)
    crowd = f" {undecided:,} are undecided." if undecided > MAX_UNDECIDED_ROWS else ""
    return f"{digest.tally()}{crowd}".strip()


def _table(digest: Digest, entries: list[Json], max_dots: int) -> ComparisonTable:
    titles = phrases.told_apart(map(name, entries), MAX_TITLE_LENGTH)
    tolerance = digest.answer.get("tolerance")
    rows: list[Json] = []
    ends: list[float | None] = [0.0]
    for entry in entries:
        changes = (relative_change(*pair) for pair in entry.get("values", [])[:max_dots])
        dots = [change for change in changes if change is not None]
        row: Json = entry | {
            "title": titles[name(entry)],
            "change": digest.change(entry),
            "dots": dots,
            "anchor": None,
        }
        if not phrases.bounds(row["low"], row["high"]):
            row |= {"low": None, "high": None}
        rows.append(row)
        # Metrics that only inform can be wild, and would squash those that decide.
        if "min_effect" in entry:
            reach = entry["min_effect"] if tolerance is None else tolerance
            ends += [-reach, reach, row["change"], *phrases.telling_ends(row["low"], row["high"])]
    return ComparisonTable(rows, value_axis(ends, "ratio", signed=True))


def _overview(digest: Digest) -> Chart | None:
    """Plot every judged change in the order of the names, so that neighbours show together."""
    entries = sorted((e for e in digest.judged if digest.change(e) is not None), key=name)
    if len(entries) <= MAX_PLAIN_ROWS:
        return None
    marks = [
        Mark(
            place,
            each["change"],
            f"{name(each)}: {change_text(each)}, {each['verdict']}",
            verdict=each["verdict"],
        )
        for place, each in enumerate(entries)
    ]
    return Chart(
        x=Axis(-1, len(marks), ()),
        x_title=f"{len(marks):,} {'benchmarks' if digest.is_suite else 'metrics'}, by name",
        y=value_axis([0, *(mark.y for mark in marks)], "ratio", signed=True),
        y_title="change from base to head",
        marks=sorted(marks, key=lambda mark: mark.verdict in _CHANGED),  # which are drawn on top
    )


def _detail(entry: Json) -> Detail:
    pairs, unit = entry["values"][:MAX_DOTS], entry["unit"]
    marks = [
        Mark(number, value, f"{side}: {phrases.quantity(value, unit)}", verdict=look)
        for number, pair in enumerate(pairs)
        for side, look, value in zip(
            ("base", "head"), ("base", entry["verdict"]), pair, strict=True
        )
    ]
    chart = Chart(
        x=order_axis(list(map(str, range(1, len(pairs) + 1)))),
        x_title="pair",
        y=value_axis((mark.y for mark in marks), unit),
        y_title=metric_caption(entry["metric"], entry["better"]),
        marks=marks,
    )
    rows = [
        [
            str(number),
            *(phrases.quantity(value, unit) for value in (base, head)),
            change_text({"change": relative_change(base, head), "base": base, "head": head}),
        ]
        for number, (base, head) in enumerate(pairs, start=1)
    ]
    return Detail(
        entry, chart, phrases.Sheet(["pair", "base", "head", "change"], rows, range(4), [])
    )
