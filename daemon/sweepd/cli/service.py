"""Commands about the daemon and its setup."""

import gc
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sweepd.analysis.sheets import printable, text_table
from sweepd.cli.common import Session, Status, command, note
from sweepd.client._socket import ask_daemon
from sweepd.model.base.errors import Refused, Unreachable
from sweepd.model.base.files import read_text
from sweepd.model.base.values import Json

if TYPE_CHECKING:
    from sweepd.engine.services.settings import Settings

STOP_SECONDS = 60


@command("serve")
@click.option("--autostarted", is_flag=True, hidden=True)
def serve(session: Session, autostarted: bool) -> None:
    """Run the daemon in the foreground."""
    gc.disable()  # imports make no garbage; the daemon turns it on again when they are done
    from sweepd.cli import daemon

    daemon.serve(session.client.config_path, autostarted)


@command("stop")
def stop(session: Session) -> None:
    """End the daemon. Jobs keep running, and the next daemon adopts them."""
    client, stopped = session.client, None
    if client.url:
        stopped = client.post("/daemon/stop")
    elif (folder := client.running_daemon()) and (
        stopped := ask_daemon(folder, "POST", "/daemon/stop")
    ):
        deadline = time.monotonic() + STOP_SECONDS
        while _is_alive(stopped["pid"]):
            if time.monotonic() > deadline:
                raise Unreachable(f"the daemon (pid {stopped['pid']}) has not ended")
            time.sleep(0.01)
    session.show(
        {"stopped": bool(stopped)}, lambda _: "stopped" if stopped else "no daemon is running"
    )


def _is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@command("check")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(path_type=Path))
def check(session: Session, files: tuple[Path, ...]) -> Status:
    """Validate the config, and these sweeps or else those in sweeps_dir. Needs no daemon."""
    from sweepd.engine.services.plugins import installed_plugins
    from sweepd.engine.services.settings import load_settings
    from sweepd.engine.watch.sweep_scan import scan

    settings = load_settings(session.client.config)
    for name, error in installed_plugins().load_all().broken.items():
        note(f"warning: the plugin {name} did not load: {error}")
    verdicts: list[Json] = []
    if settings.file.path:
        verdicts.append({"file": str(settings.file.path), "error": None})
    if files:
        verdicts += [_check_one(settings, p) for p in files if p.absolute() != settings.file.path]
    else:
        for entry in scan(settings, ()):  # it passes over a file that was saved a moment ago
            seen = {"file": entry.path, "error": entry.error}
            verdicts.append(seen if entry.error else _check_one(settings, Path(entry.path)))
    for verdict in verdicts:
        if verdict["error"]:
            note(f"error: {verdict['error']}")
    good = [printable(f"{verdict['file']}: ok") for verdict in verdicts if not verdict["error"]]
    session.show(verdicts, lambda _: "\n".join(good) if verdicts else "no config and no sweeps: ok")
    return Status.DONE if len(good) == len(verdicts) else Status.BAD_INPUT


def _check_one(settings: "Settings", path: Path) -> Json:
    from sweepd.engine.submit.validate import check_sweep, doubts

    try:
        definition = check_sweep(settings, read_text(path), path)
    except Refused as error:
        return {"file": str(path), "error": str(error)}
    for warning in doubts(definition) if definition and not definition.sweep.source else ():
        note(f"warning: {path}: {warning}")
    return {"file": str(path), "error": None}


@command("plugins")
def plugins(session: Session) -> None:
    """List what is installed, and what did not load."""
    if session.client.url:
        listing = session.client.get("/plugins")
    else:
        from sweepd.engine.services.plugins import installed_plugins

        listing = installed_plugins().listing

    def row(plugin: Json) -> list[str]:
        offers = "; ".join(
            f"{kind}: {', '.join(names)}" for kind, names in plugin["provides"].items()
        )
        what = f"BROKEN: {plugin['error']}" if plugin["error"] else offers
        return [plugin["name"], f"{plugin['package']} {plugin['version']}", what]

    session.show(
        listing, lambda _: text_table(["plugin", "package", "provides"], map(row, listing), ())
    )


@command("schema")
def schema(session: Session) -> None:
    """Print the JSON Schema of sweep files, with the installed plugins' tables."""
    import json

    from sweepd.engine.submit.schema import sweep_schema

    click.echo(json.dumps(sweep_schema(), indent=2))


@command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(session: Session, shell: str) -> None:
    """Print the script that makes a shell complete sweepd's commands."""
    from click.shell_completion import get_completion_class

    root, kind = click.get_current_context().find_root().command, get_completion_class(shell)
    assert kind
    click.echo(kind(root, {}, "sweepd", "_SWEEPD_COMPLETE").source())
