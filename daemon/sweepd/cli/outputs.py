"""The command that fetches a run's output files."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import click

from sweepd.analysis.phrases import some
from sweepd.cli.common import (
    Session,
    Status,
    command,
    find_stage,
    has_stages,
    item_name,
    note,
    phase_option,
    stage_option,
    warn,
)
from sweepd.client._transport import Transport, segment
from sweepd.model.base.errors import NotFound, Refused
from sweepd.model.base.values import Json
from sweepd.model.run.kinds import TRAITS

LEGEND = "items.json"
MAX_NAME_CHARACTERS = 200
_OUTPUT_JSON = "output.json"


class _Wanted(NamedTuple):
    file: Json
    route: str
    """The route of its item or step."""
    path: Path
    owner: str
    """Its item or step, for people."""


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
    client = session.client
    record = client.get(f"/runs/{segment(run)}")
    places = _stage_folders(record, stage)
    wanted = list(_item_files(client, record, places, phase, flat))
    if stage is None and phase is None:
        wanted += _step_files(client, record)
    if flat:
        wanted = _without_clashes(wanted)
    else:
        _refuse_other_indexes(folder, record, places)
    folder.mkdir(parents=True, exist_ok=True)
    if record["only"] and not flat:
        _write_legend(client, record, stage, folder)
    written, doubtful, status = [], Counter[str](), Status.DONE
    for each in wanted:
        try:
            written.append(each.file | {"path": str(_download(client, each, folder))})
        except NotFound as error:
            note(f"error: {error}")
            status = Status.FAILED
            continue
        if each.file.get("phase", "succeeded") != "succeeded":
            doubtful[each.owner.removeprefix("item ")] += 1
    session.show(written, lambda _: f"wrote {len(written)} files to {folder}")
    if doubtful and not phase:
        warn(
            f"{doubtful.total()} of them may be cut off, as their items did not succeed "
            f"({some(list(doubtful))}); --phase succeeded leaves them out"
        )
    if flat:
        every = _item_files(client, record, places, None, flat) if phase else ()
        found = {folder / each.path for each in every}
    else:
        found = {path for item in _item_folders(folder, places) for path in item.glob("**/*")}
    _warn_of_strays(folder, found - {folder / each.path for each in wanted})
    return status


def _stage_folders(run: Json, stage: str | None) -> dict[str, Path]:
    """For each stage that is wanted, the folder within DIR that holds its items' folders."""
    if stage is not None:
        return {find_stage(run, stage)["name"]: Path()}
    return {each["name"]: Path(each["name"] if has_stages(run) else "") for each in run["stages"]}


def _item_folders(folder: Path, places: dict[str, Path]) -> Iterator[Path]:
    """The items' folders that are there now, in this export's layout or in the plain one."""
    for place in {Path(), *places.values()}:
        yield from (path for path in (folder / place).glob("[0-9]*") if path.name.isdigit())


def _warn_of_strays(folder: Path, paths: set[Path]) -> None:
    """Warn of files that an earlier export left, which would pass for a part of this one."""
    if strays := [str(path.relative_to(folder)) for path in sorted(paths) if path.is_file()]:
        warn(
            f"{folder} also holds files that this did not write ({some(strays)}); "
            "delete them, or choose an empty folder"
        )


def _item_files(
    client: Transport, run: Json, places: dict[str, Path], phase: str | None, flat: bool
) -> Iterator[_Wanted]:
    route = f"/runs/{run['id']}"
    for stage, place in places.items():
        for file in client.pages(f"{route}/outputs", stage=stage, phase=phase):
            index = file["index"]
            path = Path(file["name"]) if flat else place / str(index) / file["name"]
            yield _Wanted(file, f"{route}/items/{index}", path, item_name(run, stage, index))


def _step_files(client: Transport, run: Json) -> Iterator[_Wanted]:
    route = f"/runs/{run['id']}/steps"
    for step, place in _step_folders(run, list(client.pages(route))):
        for file in step["outputs"]:
            facts = {"stage": None, "index": None, "step": step["kind"], **file}
            yield _Wanted(facts, f"{route}/{step['number']}", place / file["name"], step["kind"])


def _without_clashes(wanted: list[_Wanted]) -> list[_Wanted]:
    """Refuse two files of one name, but leave out `output.json`, which the user did not name."""
    others = [each for each in wanted if each.path != Path(_OUTPUT_JSON)]
    if len(wanted) - len(others) > 1 and any(each.file["index"] is not None for each in others):
        note(f"each item's {_OUTPUT_JSON} is left out; `sweepd items --json` has them")
        wanted = others
    owners: dict[Path, _Wanted] = {}
    for each in sorted(wanted, key=lambda each: len(each.path.parts)):
        if clash := next(
            (owners[at] for at in (each.path, *each.path.parents) if at in owners), None
        ):
            raise Refused(
                f"--flat: {clash.owner} and {each.owner} both have {clash.path}, "
                "so nothing was written; name outputs after their parameters, or drop --flat"
            )
        owners[each.path] = each
    return wanted


def _refuse_other_indexes(folder: Path, run: Json, places: dict[str, Path]) -> None:
    """Refuse a folder that holds a run with another `--only`, which numbers items afresh."""
    try:
        theirs = dict(json.loads((folder / LEGEND).read_bytes())["only"])
    except (OSError, ValueError, LookupError, TypeError):
        theirs = {}
        if run["only"] and (folder / LEGEND).exists():
            raise Refused(f"{folder / LEGEND} is in the way; choose an empty folder") from None
    has_items = any(_item_folders(folder, places))
    if theirs != run["only"] and (theirs or has_items):
        raise Refused(
            f"{folder} holds the files of a run with another --only, where an index means "
            "another item; choose an empty folder, or use --flat"
        )


def _write_legend(client: Transport, run: Json, stage: str | None, folder: Path) -> None:
    keys = ["index", "params", "repetition", "phase"]
    if has_stages(run):
        keys.insert(0, "stage")
    found = client.pages(f"/runs/{run['id']}/items", stage=stage)
    items = [{key: item[key] for key in keys} for item in found]
    legend = {"run": run["id"], "only": run["only"], "items": items}
    (folder / LEGEND).write_text(json.dumps(legend) + "\n")
    note(f"with --only, indexes are not those of a whole run; {folder / LEGEND} explains them")


def _download(client: Transport, wanted: _Wanted, folder: Path) -> Path:
    file, target = wanted.file, folder / wanted.path
    if not target.parent.resolve().is_relative_to(folder.resolve()):
        raise Refused(f"{target} leads out of {folder}; choose an empty folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    route = f"{wanted.route}/outputs/{quote(file['name'])}"
    response = client.open("GET", route, {"stage": file["stage"]})
    partial, digest = target.with_name(f".{file['sha256'][:16]}.partial"), hashlib.sha256()
    try:
        with partial.open("wb") as copy:
            for chunk in client.chunks(response):
                copy.write(chunk)
                digest.update(chunk)
        if digest.hexdigest() != file["sha256"]:
            raise NotFound(f"{file['name']} of {wanted.owner} is damaged")
        if file["executable"]:
            partial.chmod(partial.stat().st_mode | 0o111)
        return partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _step_folders(run: Json, steps: list[Json]) -> Iterator[tuple[Json, Path]]:
    """Each step's folder. The sweep decides the layout, however many steps the run had."""
    seen: Counter[Path] = Counter()
    for step in steps:
        words = [f"{name}={value}" for name, value in step["params"].items()]
        if TRAITS[run["kind"]].has_two_builds:
            words.insert(0, f"build={step['build']}")
        folder = Path(step["kind"], quote(",".join(words), safe="=,+")[:MAX_NAME_CHARACTERS])
        seen[folder] += 1
        yield step, Path(f"{folder}#{seen[folder]}") if seen[folder] > 1 else folder
