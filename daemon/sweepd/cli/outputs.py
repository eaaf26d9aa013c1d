"""The command that fetches a run's output files."""

from pathlib import Path

import click

from sweepd.cli.common import Session, Status, command, note, phase_option, stage_option, warn
from sweepd.client._outputs import Download


@command("outputs")
@click.argument("run")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@stage_option("Only this stage's files, in DIR/INDEX/.")
@phase_option
@click.option("--flat", is_flag=True, help="Put the items' files in DIR itself. Refuses a clash.")
def outputs(
    session: Session, run: str, folder: Path, stage: str | None, phase: str | None, flat: bool
) -> Status:
    """Write each item's files to DIR/INDEX/, and steps' to DIR/build/, setup/ and teardown/.

    A run with several stages has DIR/STAGE/INDEX/.
    """
    download = Download(session.client, run, folder, stage=stage, phase=phase, flat=flat)
    download.write()
    for text in [*download.notes, *(f"error: {error}" for error in download.errors)]:
        note(text)
    session.show(download.written, lambda files: f"wrote {len(files)} files to {folder}")
    for warning in download.warnings:
        warn(warning)
    return Status.FAILED if download.errors else Status.DONE
