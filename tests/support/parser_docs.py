"""Rewrites the list at the end of docs/parsers.md: python -m tests.support.parser_docs"""

import re
from pathlib import Path

from sweepd_plugins.parsers import register_parsers

PAGE = Path(__file__).parents[2] / "docs" / "parsers.md"
MARKER = "<!-- Generated from the code by: python -m tests.support.parser_docs -->\n"


# These names are explained above the list, or are usual in the field. The list gives only their
# condition, which is the part of a meaning before its colon, as in "JSON only: median time".
USUAL_NAMES = re.compile(
    r"""
    min | mean | median | max | stddev | iqr | (user|system)_time | time_(low|high)
    | real_time_(median|stddev) | suite_time | first_token_mean
    | http_req_duration_p\* | tests | retried | retransmits
    | allocated | peak_memory | gc_(count|time) | (compute|communication)_time | overlap
    | (local|remote)_cpu | detail_\w+ | (memory|read|write)_bandwidth | bytes_transferred | qps
    | (reads|writes|fsyncs)_per_second | (connect|read|write|ignored)_errors | reconnects
    | timeouts | \w+_faults | \w+_switches | blocks_(in|out) | skipped_iterations
    | ns_per_day | time_per_ns
    """,
    re.VERBOSE,
)
LATENCY = re.compile(r".* latency (of .*)")
USUAL_LATENCIES = {"of a request", "of a query", "of a transaction", "of the operation"}
FILLERS = {"a", "an", "the", "of", "for", "in", "to", "that", "those", "were", "it", "its"}


def is_plain_from_its_name(figure):
    """Say whether the meaning has no condition, and adds at most a word to the name and unit."""
    unit = "second" if figure.unit.endswith("/s") else "time" if figure.unit == "seconds" else ""
    known = {*re.findall(r"[a-z]+", f"{figure.name} {figure.unit} {unit}"), *FILLERS}
    added = set(re.findall(r"\w+", figure.meaning.lower())) - known
    return len(added) <= 1 and not re.search(r"[`:]|Mean|Median", figure.meaning)


def remark(figure):
    if of := LATENCY.fullmatch(figure.meaning):
        return "" if of[1] in USUAL_LATENCIES else of[1]
    if is_plain_from_its_name(figure):
        return ""
    text = figure.meaning
    if USUAL_NAMES.fullmatch(figure.name):
        text = text.rpartition(": ")[0]
    return re.sub(r"^[A-Z](?=[a-z ])(?!encher|ingleS)", lambda m: m[0].lower(), text)


def listed(figures):
    """List the figures, naming once a remark that several of them share."""
    by_remark = {}
    for figure in figures:
        by_remark.setdefault(remark(figure), []).append(f"`{figure.name}`")
    return "; ".join(
        ", ".join(names) + (f" ({text})" if text else "") for text, names in by_remark.items()
    )


def fresh_page():
    lines = []
    for parser in register_parsers():
        by_direction = {}
        for figure in parser.figures:
            by_direction.setdefault(figure.better, {}).setdefault(figure.unit, []).append(figure)
        lines += ["", f"### `{parser.name}`", "", parser.description]
        for better, by_unit in by_direction.items():
            parts = (f"*{unit}:* {listed(figures)}." for unit, figures in by_unit.items())
            lines.append(f"- **{(better or 'neither').capitalize()}.** {' '.join(parts)}")
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(fresh_page())
