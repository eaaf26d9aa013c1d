"""Writes a run's output files to a folder, for `sweepd outputs` and `Run.outputs`."""

import binascii
import contextlib
import hashlib
import io
import json
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from sweepd.analysis.phrases import some
from sweepd.client._transport import Transport, segment
from sweepd.model.base.errors import NotFound, Refused, Unreachable
from sweepd.model.base.values import Json
from sweepd.model.run.kinds import TRAITS

LEGEND = "items.json"
MAX_NAME_CHARACTERS = 200
_OUTPUT_JSON = "output.json"


class _Wanted(NamedTuple):
    file: Json
    route: str
    """The route of its item or step."""
    path: str
    """Its place within the folder. Paths are texts here, as `Path` costs more than a small file."""
    owner: str
    """Its item or step, for people."""

    @property
    def partial(self) -> str:
        """Its place until it is whole. A killed download leaves this for the next to replace."""
        within, slash, _ = self.path.rpartition("/")
        return f"{within}{slash}.{self.file['sha256'][:16]}.partial"


class Download:
    """One request for a run's files. After `write`, its lists say what came of it."""

    def __init__(
        self,
        client: Transport,
        run: int | str,
        folder: Path,
        *,
        stage: str | None,
        phase: str | None,
        flat: bool,
    ) -> None:
        self._client, self._folder = client, folder
        self._stage, self._phase, self._flat = stage, phase, flat
        self._run: Json = client.get(f"/runs/{segment(run)}")
        self._route = f"/runs/{self._run['id']}"
        self._has_stages = len(self._run["stages"]) > 1
        self._made = {""}
        """The folders within it that exist, and are known not to lead out of it."""
        self.written: list[Json] = []
        self.errors: list[str] = []
        """Why each file that is deleted or damaged was not written."""
        self.warnings: list[str] = []
        self.notes: list[str] = []

    def write(self) -> None:
        """Write every file that can be had. A refusal comes before anything is written."""
        if self._stage is not None:
            self._client.get(f"{self._route}/items", stage=self._stage, limit=1)  # it must exist
        left_out = None
        if self._flat:
            left_out = self._check_clashes(list(self._files()))
            every = {each.path for each in (self._item_files(None) if self._phase else ())}
            earlier = {path for path in every if os.path.isfile(self._folder / path)}
        else:
            self._refuse_other_indexes()
            paths = (path for item in self._item_folders() for path in item.glob("**/*"))
            earlier = {str(path.relative_to(self._folder)) for path in paths if path.is_file()}
        self._folder.mkdir(parents=True, exist_ok=True)
        if self._run["only"] and not self._flat:
            self._write_legend()
        doubtful = Counter[str]()
        for each in self._files(with_content=True):
            if each.path == left_out:
                continue
            earlier -= {each.path, each.partial}
            try:
                self._write_file(each)
            except NotFound as error:
                self.errors.append(str(error))
                continue
            if each.file.get("phase", "succeeded") != "succeeded":
                doubtful[each.owner.removeprefix("item ")] += 1
        if doubtful and not self._phase:
            self.warnings.append(
                f"{doubtful.total()} of them may be cut off, as their items did not succeed "
                f"({some(list(doubtful))}); --phase succeeded leaves them out"
            )
        if earlier:  # They would pass for a part of this run's files.
            self.warnings.append(
                f"{self._folder} also holds files that this did not write "
                f"({some(sorted(earlier))}); delete them, or choose an empty folder"
            )

    def _files(self, *, with_content: bool = False) -> Iterator[_Wanted]:
        yield from self._item_files(self._phase, with_content=with_content)
        if self._stage is None and self._phase is None:
            yield from self._step_files()

    def _item_files(self, phase: str | None, *, with_content: bool = False) -> Iterator[_Wanted]:
        query = {"phase": phase, "content": int(with_content)}
        for stage, place in self._places().items():
            of_stage = f" of {stage}" if self._has_stages else ""
            for file in self._client.pages(f"{self._route}/outputs", stage=stage, **query):
                index = file["index"]
                path = file["name"] if self._flat else f"{place}{index}/{file['name']}"
                yield _Wanted(file, f"{self._route}/items/{index}", path, f"item {index}{of_stage}")

    def _step_files(self) -> Iterator[_Wanted]:
        route = f"{self._route}/steps"
        for step, place in _step_folders(self._run, list(self._client.pages(route))):
            for file in step["outputs"]:
                facts = {"stage": None, "index": None, "step": step["kind"], **file}
                path = str(place / file["name"])
                yield _Wanted(facts, f"{route}/{step['number']}", path, step["kind"])

    def _places(self) -> dict[str, str]:
        """For each stage that is wanted, what comes before the index in its items' paths."""
        if self._stage is not None:
            return {self._stage: ""}
        names = [stage["name"] for stage in self._run["stages"]]
        return {name: f"{name}/" if self._has_stages else "" for name in names}

    def _item_folders(self) -> Iterator[Path]:
        """The items' folders that are there now, in this run's layout or in the plain one."""
        for place in {"", *self._places().values()}:
            yield from (p for p in (self._folder / place).glob("[0-9]*") if p.name.isdigit())

    def _check_clashes(self, wanted: list[_Wanted]) -> str | None:
        """Refuse two files of one name, but for `output.json`. Return that if it is left out."""
        others, left_out = [each for each in wanted if each.path != _OUTPUT_JSON], None
        if len(wanted) - len(others) > 1 and any(each.file["index"] is not None for each in others):
            self.notes.append(
                f"each item's {_OUTPUT_JSON} is left out; `sweepd items --json` has them"
            )
            wanted, left_out = others, _OUTPUT_JSON
        owners: dict[str, _Wanted] = {}
        for each in sorted(wanted, key=lambda each: each.path.count("/")):
            path = each.path
            while path and path not in owners:
                path = os.path.dirname(path)
            if clash := owners.get(path):
                raise Refused(
                    f"--flat: {clash.owner} and {each.owner} both have {clash.path}, "
                    "so nothing was written; name outputs after their parameters, or drop --flat"
                )
            owners[each.path] = each
        return left_out

    def _refuse_other_indexes(self) -> None:
        """Refuse a folder that holds a run with another `--only`, which numbers items afresh."""
        legend, only = self._folder / LEGEND, self._run["only"]
        try:
            theirs = dict(json.loads(legend.read_bytes())["only"])
        except (OSError, ValueError, LookupError, TypeError):
            theirs = {}
            if only and legend.exists():
                raise Refused(f"{legend} is in the way; choose an empty folder") from None
        if theirs != only and (theirs or any(self._item_folders())):
            raise Refused(
                f"{self._folder} holds the files of a run with another --only, where an index "
                "means another item; choose an empty folder, or use --flat"
            )

    def _write_legend(self) -> None:
        keys = ["index", "params", "repetition", "phase"]
        if self._has_stages:
            keys.insert(0, "stage")
        found = self._client.pages(f"{self._route}/items", stage=self._stage)
        items = [{key: item[key] for key in keys} for item in found]
        legend = {"run": self._run["id"], "only": self._run["only"], "items": items}
        (path := self._folder / LEGEND).write_text(json.dumps(legend) + "\n")
        self.notes.append(
            f"with --only, indexes are not those of a whole run; {path} explains them"
        )

    def _make_folder(self, within: str) -> None:
        if within in self._made:
            return
        self._make_folder(within.rpartition("/")[0])
        path = f"{self._folder}/{within}"
        try:
            os.mkdir(path)
        except FileExistsError:  # It may be a link, or `..`.
            if not Path(path).resolve().is_relative_to(self._folder.resolve()):
                raise Refused(
                    f"{path} leads out of {self._folder}; choose an empty folder"
                ) from None
        self._made.add(within)

    def _content(self, wanted: _Wanted) -> Iterator[bytes]:
        """A small file came with the list. Any other takes a request of its own."""
        if (encoded := wanted.file.pop("base64", None)) is not None:
            yield binascii.a2b_base64(encoded)
            return
        route = f"{wanted.route}/outputs/{quote(wanted.file['name'])}"
        reply = self._client.open("GET", route, {"stage": wanted.file["stage"]})
        # The daemon breaks off a file that it finds damaged, which must not cost the other files.
        # The digest then fails, and if the daemon itself is gone, the next request says so.
        with contextlib.suppress(Unreachable):
            yield from self._client.chunks(reply)

    def _write_file(self, wanted: _Wanted) -> None:
        """A file gets its name only once it is whole and has its digest."""
        file, digest = wanted.file, hashlib.sha256()
        self._make_folder(wanted.path.rpartition("/")[0])
        target = f"{self._folder}/{wanted.path}".removeprefix("./")
        partial = f"{self._folder}/{wanted.partial}"
        try:
            with open(partial, "wb", buffering=io.DEFAULT_BUFFER_SIZE) as copy:
                for chunk in self._content(wanted):
                    copy.write(chunk)
                    digest.update(chunk)
            if digest.hexdigest() != file["sha256"]:
                raise NotFound(f"{file['name']} of {wanted.owner} is damaged, or was cut off")
            if file["executable"]:
                os.chmod(partial, os.stat(partial).st_mode | 0o111)
            os.replace(partial, target)
        except BaseException as error:
            with contextlib.suppress(OSError):
                os.unlink(partial)
            if isinstance(error, OSError) and error.errno:
                error.filename = target  # a failed write names no file, and nobody knows `partial`
            raise
        self.written.append(file | {"path": target})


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
