"""Rewrites the list at the end of docs/parsers.md: python -m tests.support.parser_docs"""

import textwrap
from pathlib import Path

from sweepd_plugins.parsers import register_parsers

PAGE = Path(__file__).parents[2] / "docs" / "parsers.md"
MARKER = "<!-- Generated from the code by: python -m tests.support.parser_docs -->\n"


def fresh_page():
    lines = []
    for parser in register_parsers():
        description = textwrap.fill(parser.description, 100, break_on_hyphens=False)
        lines += ["", f"### `{parser.name}`", "", description, ""]
        lines += ["| Metric | Unit | Better | Meaning |", "|---|---|---|---|"]
        lines += [
            f"| `{figure.name}` | {figure.unit} | {figure.better or ''} | {figure.meaning} |"
            for figure in parser.figures
        ]
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(fresh_page())
