"""The `init` command, which writes down the suite that a project has."""

import os
from pathlib import Path

import click

from sweepd.analysis.sheets import printable
from sweepd.cli.common import Session, command
from sweepd.model.base.errors import Refused
from sweepd.model.base.projects import PROJECT_FILE, repository_top


@command("init")
@click.argument("harness", required=False)
def init(session: Session, harness: str | None) -> None:
    """Find the repository's benchmark suite, and write it down in sweepd.toml.

    HARNESS chooses among several suites. An existing file is never overwritten.
    """
    from sweepd.engine.submit.finding import find_suite

    if not (top := repository_top(Path.cwd())):
        raise Refused(f"{Path.cwd()} is in no git repository; run this inside your project")
    path = top / PROJECT_FILE
    if os.path.lexists(path):
        raise Refused(f"{path} exists already; edit it, or delete it to start again")
    suite = find_suite(top, harness)
    content = suite.sweep_text.encode()
    with path.open("xb") as file:
        file.write(content)
    session.show(
        {"path": str(path), **suite._asdict()}, lambda _: printable(f"wrote {path}: {suite}")
    )
