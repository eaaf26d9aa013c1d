"""The command that writes runs and their figures to a SQLite file."""

from collections.abc import Iterator
from pathlib import Path

import click

from sweepd import api
from sweepd.cli.common import Session, command
from sweepd.client._transport import segment


@command("export")
@click.argument("file", metavar="FILE.db", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--sweep", metavar="NAME", help="Only this sweep's runs and history.")
def export(session: Session, file: Path, sweep: str | None) -> None:
    """Write runs, items and measurements to a SQLite file.

    If the file is an earlier export, only what is new or has changed is written.
    """
    # sqlite-utils imports numpy and pandas, which shell completion must not wait for.
    from sweepd.store import export_file

    def pages_of(part: api.ExportPart) -> Iterator[api.ExportPage]:
        route, query = f"/runs/{part['run']}/export", {}
        if not part["nonce"]:
            route, query = f"/sweeps/{segment(part['sweep'])}/export", {"run": part["run"]}
        page = session.client.get(route, **query)
        yield page
        while page["next"]:
            page = session.client.get(route, after=page["next"], **query)
            yield page

    contents = session.client.get("/export", sweep=sweep)
    written = export_file.update(file, contents, sweep, pages_of)
    said = f"{file} is up to date"
    if any(written.values()):
        counts = ", ".join(f"{count:,} in {table}" for table, count in written.items())
        said = f"wrote rows to {file}: {counts}"
    session.show(written, lambda _: said)
