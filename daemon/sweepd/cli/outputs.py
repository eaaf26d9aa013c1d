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
from sweepd.cli.common import Session, Status, command, note, phase_option, warn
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
    """That of its item or step."""
    path: Path


@command("outputs")
@click.argument("run")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@phase_option
@click.option("--flat", is_flag=True, help="Put the items' files in DIR itself. Refuses a clash.")
def outputs(session: Session, run: str, folder: Path, phase: str | None, flat: bool) -> Status:
    """Write each item's files to DIR/INDEX/, and steps' to DIR/build/, setup/ and teardown/."""
    client = session.client
    record = client.get(f"/runs/{segment(run)}")
    wanted = list(_output_files(client, record, phase, flat))
    if flat:
        wanted = _without_clashes(wanted)
    else:
        _refuse_other_indexes(folder, record)
    folder.mkdir(parents=True, exist_ok=True)
    if record["only"] and not flat:
        _write_legend(client, record, folder)
    written, status = [], Status.DONE
    for file, route, path in wanted:
        try:
            written.append(
                file | {"path": str(_download(client, route, file, folder, folder / path))}
            )
        except NotFound as error:
            note(f"error: {error}")
            status = Status.FAILED
    session.show(written, lambda _: f"wrote {len(written)} files to {folder}")
    doubtful = Counter(f["index"] for f in written if f.get("phase", "succeeded") != "succeeded")
    if doubtful and not phase:
        warn(
            f"{doubtful.total()} of them may be cut off, as their items did not succeed "
            f"({some(list(map(str, doubtful)))}); --phase succeeded leaves them out"
        )
    every = _output_files(client, record, None, flat) if flat and phase else ()
    found = (folder / each.path for each in every) if flat else folder.glob("[0-9]*/**/*")
    _warn_of_strays(folder, set(found) - {folder / each.path for each in wanted}, flat)
    return status


def _warn_of_strays(folder: Path, paths: set[Path], flat: bool) -> None:
    """Warn of files that an earlier export left, which would pass for a part of this one."""
    names = [path.relative_to(folder) for path in sorted(paths) if path.is_file()]
    if strays := [str(name) for name in names if flat or name.parts[0].isdigit()]:
        warn(
            f"{folder} also holds files that this did not write ({some(strays)}); "
            "delete them, or choose an empty folder"
        )


def _output_files(client: Transport, run: Json, phase: str | None, flat: bool) -> Iterator[_Wanted]:
    route = f"/runs/{run['id']}"
    for file in client.pages(f"{route}/outputs", phase=phase):
        path = Path("" if flat else str(file["index"]), file["name"])
        yield _Wanted(file, f"{route}/items/{file['index']}", path)
    for step, place in _step_folders(run, [] if phase else list(client.pages(f"{route}/steps"))):
        for file in step["outputs"]:
            facts = {"index": None, "step": step["kind"], **file}
            yield _Wanted(facts, f"{route}/steps/{step['number']}", place / file["name"])


def _owner(file: Json) -> str:
    return file.get("step") or f"item {file['index']}"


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
                f"--flat: {_owner(clash.file)} and {_owner(each.file)} both have {clash.path}, "
                "so nothing was written; name outputs after their parameters, or drop --flat"
            )
        owners[each.path] = each
    return wanted


def _refuse_other_indexes(folder: Path, run: Json) -> None:
    """Refuse a folder that holds a run with another `--only`, which numbers items afresh."""
    try:
        theirs = dict(json.loads((folder / LEGEND).read_bytes())["only"])
    except (OSError, ValueError, LookupError, TypeError):
        theirs = {}
        if run["only"] and (folder / LEGEND).exists():
            raise Refused(f"{folder / LEGEND} is in the way; choose an empty folder") from None
    has_items = folder.is_dir() and any(path.name.isdigit() for path in folder.iterdir())
    if theirs != run["only"] and (theirs or has_items):
        raise Refused(
            f"{folder} holds the files of a run with another --only, where an index means "
            "another item; choose an empty folder, or use --flat"
        )


def _write_legend(client: Transport, run: Json, folder: Path) -> None:
    keys = ("index", "params", "repetition", "phase")
    items = [{key: item[key] for key in keys} for item in client.pages(f"/runs/{run['id']}/items")]
    legend = {"run": run["id"], "only": run["only"], "items": items}
    (folder / LEGEND).write_text(json.dumps(legend) + "\n")
    note(f"with --only, indexes are not those of a whole run; {folder / LEGEND} explains them")


def _download(client: Transport, route: str, file: Json, folder: Path, target: Path) -> Path:
    if not target.parent.resolve().is_relative_to(folder.resolve()):
        raise Refused(f"{target} leads out of {folder}; choose an empty folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    response = client.open("GET", f"{route}/outputs/{quote(file['name'])}", {})
    partial, digest = target.with_name(f".{file['sha256'][:16]}.partial"), hashlib.sha256()
    try:
        with partial.open("wb") as copy:
            for chunk in client.chunks(response):
                copy.write(chunk)
                digest.update(chunk)
        if digest.hexdigest() != file["sha256"]:
            raise NotFound(f"{file['name']} of {_owner(file)} is damaged")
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
