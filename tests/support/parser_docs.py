"""Rewrites the list at the end of docs/parsers.md: python -m tests.support.parser_docs"""

import re
from pathlib import Path

from sweepd_plugins.parsers import register_parsers

PAGE = Path(__file__).parents[2] / "docs" / "parsers.md"
MARKER = "<!-- Generated from the code by: python -m tests.support.parser_docs -->\n"


# The page explains these statistics once, above the list.
PLAIN = re.compile(r"(?:Mean|Median|Quickest|Slowest|(?:Its s|S)tandard deviation)[\w ]*")
LATENCY = re.compile(r".* latency (of .*)")


def remark(figure):
    if of := LATENCY.fullmatch(figure.meaning):
        return of[1]
    if figure.name in ("mean", "median", "min", "max", "stddev") and PLAIN.fullmatch(
        figure.meaning
    ):
        return ""
    return re.sub(r"^[A-Z](?=[a-z ])(?!encher|ingleS)", lambda m: m[0].lower(), figure.meaning)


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
        groups = {}
        for figure in parser.figures:
            groups.setdefault(figure.unit, []).append(figure)
        lines += ["", f"### `{parser.name}`", "", parser.description]
        for unit, figures in groups.items():
            ways = {}
            for figure in figures:
                ways.setdefault(figure.better or "no direction", []).append(figure)
            parts = (f"**{unit}, {way}:** {listed(own)}." for way, own in ways.items())
            lines.append(f"- {' '.join(parts)}")
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(fresh_page())
