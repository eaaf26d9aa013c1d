"""The command: which jobs to send, and how to print what they found."""

from collections.abc import Iterator
from pathlib import Path

import click

from sweepd.analysis.formats.sheets import text_table
from sweepd.cli.common import Session, Status, command
from sweepd.cli.doctor.checks import Check
from sweepd.cli.doctor.visit import Visit, executor_in
from sweepd.client._transport import Transport
from sweepd.model.base.errors import Refused
from sweepd.model.base.files import parse_toml, read_text
from sweepd.model.base.values import Json

_BORROWED = ("image", "resources", "secrets", "vars")


@command("doctor")
@click.argument("executor", required=False)
@click.option("--image", metavar="IMAGE", help="For a backend that runs containers.")
@click.option(
    "--sweep",
    type=click.Path(path_type=Path),
    help="Use this file's executor, image, resources, secrets and settings.",
)
@click.option("--timeout", metavar="DURATION", default="5m", help="For each job; 5m by default.")
def doctor(
    session: Session, executor: str | None, image: str | None, sweep: Path | None, timeout: str
) -> Status:
    """Try an executor with one small job: what would stop a run, or disturb a measurement?

    Exit status: 0 nothing failed, 1 something did.
    """
    seconds = _seconds(timeout)
    own = parse_toml(read_text(sweep), str(sweep)) if sweep else {}
    name = executor or str(own.get("executor", "local"))
    status = session.client.get("/status")
    kind = executor_in(status, name)["type"]
    keys = _borrowed(own, kind) | ({"image": image} if image else {})
    checks = [*_daemon_checks(status), *_executor_checks(session.client, name, keys, seconds)]
    session.show({"executor": name, "checks": [check._asdict() for check in checks]}, _text)
    return Status.FAILED if any(check.status == "failed" for check in checks) else Status.DONE


def _seconds(timeout: str) -> float:
    from sweepd.model.base.tables import Table, TimeLimit, validate  # `--help` needs no pydantic

    class Flags(Table):
        timeout: TimeLimit

    return validate(Flags, {"timeout": timeout}, "doctor").timeout


def _borrowed(sweep: Json, executor_type: str) -> Json:
    """With the axes that are plain lists, whose first values fill any placeholders."""
    keys = {key: sweep[key] for key in (*_BORROWED, executor_type) if key in sweep}
    if not all(isinstance(keys.get(key, {}), dict) for key in ("secrets", executor_type)):
        raise Refused(
            f"--sweep: `secrets` and `{executor_type}` must be tables; see `sweepd check`"
        )
    tables = [sweep.get(table) for table in ("matrix", "candidates")]
    axes = (axis for table in tables if isinstance(table, dict) for axis in table.items())
    return keys | {"matrix": {name: each[:1] for name, each in axes if isinstance(each, list)}}


def _daemon_checks(status: Json) -> Iterator[Check]:
    yield from (Check("daemon", "warning", problem) for problem in status["problems"])
    if not status["problems"]:
        yield Check("daemon", "ok", f"sweepd {status['daemon']['version']}")


def _executor_checks(client: Transport, name: str, keys: Json, seconds: float) -> Iterator[Check]:
    status = client.get("/status")
    try:
        hosts = client.post("/plan", Visit(client, status, name, keys).submission())["hosts"]
    except Refused as error:
        if "doctor: " not in str(error):  # it is the request that was refused, such as its token
            raise
        found = str(error).replace("doctor: ", "").replace("\n", "; ")
        if found.startswith("image:") and "image" not in keys:
            found = "this executor runs containers; name the image of your sweeps with --image"
        yield Check("settings", "failed", found)
        return
    yield Check("settings", "ok", "the executor takes such a job")
    if len(hosts) < 2:
        yield from Visit(client, status, name, keys).checks(seconds)
        return
    # One job would go to a host that is well, and say nothing of the others.
    kind = executor_in(status, name)["type"]
    for host in hosts:
        settings = {kind: keys.get(kind, {}) | {"hosts": [host]}}
        for check in Visit(client, client.get("/status"), name, keys | settings).checks(seconds):
            yield check._replace(name=f"{check.name} on {host}")


def _text(found: Json) -> str:
    rows = [[check["status"], check["name"], check["detail"]] for check in found["checks"]]
    return text_table(["status", "check", "detail"], rows, set())
