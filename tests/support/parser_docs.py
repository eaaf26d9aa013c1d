"""Rewrites the list at the end of docs/parsers.md: python -m tests.support.parser_docs"""

import re
from pathlib import Path

from sweepd_plugins.parsers import register_parsers

PAGE = Path(__file__).parents[2] / "docs" / "parsers.md"
MARKER = "<!-- Generated from the code by: python -m tests.support.parser_docs -->\n"


# The page explains these statistics once, above the list.
PLAIN = re.compile(r"(?:Mean|Median|Quickest|Slowest|(?:Its s|S)tandard deviation)[\w ]*")
LATENCY = re.compile(r".* latency (of .*)")
CPU_TIME = re.compile(r"CPU time in the (?:program|kernel|stressor)")
FILLERS = {"a", "an", "the", "of", "for", "in", "to", "that", "those", "were", "it", "its"}


def is_plain_from_its_name(figure):
    """Say whether the meaning has no condition, and adds at most a word to the name and unit."""
    unit = "second" if figure.unit.endswith("/s") else "time" if figure.unit == "seconds" else ""
    known = {*re.findall(r"[a-z]+", f"{figure.name} {figure.unit} {unit}"), *FILLERS}
    added = set(re.findall(r"\w+", figure.meaning.lower())) - known
    return len(added) <= 1 and not re.search(r"[`:]|Mean|Median", figure.meaning)


def remark(figure):
    if of := LATENCY.fullmatch(figure.meaning):
        return of[1]
    if is_plain_from_its_name(figure) or CPU_TIME.fullmatch(figure.meaning):
        return ""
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
