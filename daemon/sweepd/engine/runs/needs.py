"""What an item gets from the stages that it needs: which items it waits for, and their files.

An item needs those items of an earlier stage that agree with it on the parameters that the two
stages share. Their outputs are handed on by content: the item's cache key holds their digests,
and it finds them in the folder `$SWEEPD_IN`. A promoted trial gets the outputs of its last rung in
the same way. Everything here runs on a worker.
"""

import bisect
import functools
import hashlib
import json
import secrets
import threading
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

from sweepd.engine.services.context import Services
from sweepd.engine.services.inputs import S3, InputScan
from sweepd.model.base.errors import NotFound, Refused
from sweepd.model.base.files import MAX_DATA_BYTES, decode_text
from sweepd.model.base.patterns import matches
from sweepd.model.base.values import FINAL_PHASES, Params, as_text, label
from sweepd.model.run.definition import Definition
from sweepd.model.run.plan import Stage, index_of
from sweepd.store import files, items
from sweepd.store.database import Database, Row
from sweepd.store.files import File
from sweepd.store.items import AWAITS_VERDICT, ItemStatus

K = TypeVar("K")
V = TypeVar("V")

# An index entry holds the hash of an item's shared values above, and its offset below.
_OFFSET_BITS = 27
_HASH_MASK = 2 ** (63 - _OFFSET_BITS) - 1
_SHARED, _PRIVATE = "all-", "one-"
GROUPS_TO_REMEMBER = FOLDERS_TO_REMEMBER = 1024


@dataclass
class Upstream:
    """An earlier stage for one build, once all its items have rows."""

    name: str
    ids: range
    definition: Definition
    allows_failures: bool | None = None
    """Whether an item may run without those of this stage that failed. None until that is known.

    It may if this stage, and each before it, reaches its minimum of successes. This is the one
    field that the loop goes on writing.
    """


Upstreams: TypeAlias = dict[tuple[str, str | None], Upstream]
"""By stage and build."""


class _Index:
    """Finds the upstream items that agree with given parameters. It takes eight bytes an item.

    Where an axis could not be read, one item with a blank value stands in for the unknown ones
    (see `Planner._read`). Such a stand-in agrees with every value of that axis.
    """

    def __init__(self, db: Database, run: int, upstream: Upstream, names: frozenset[str]) -> None:
        # A stand-in is named after its axis, which for a CSV is no parameter of the real items.
        own_names = items.parameter_names(db, run, upstream.ids) - {
            name
            for axis in upstream.definition.late_axes
            if axis.names and (name := axis.key.partition(".")[2]) not in axis.names
        }
        self._ids, self.shared = upstream.ids, sorted(own_names & names)
        repeats = (
            upstream.definition.sweep.repetitions > 1 or upstream.definition.traits.is_adaptive
        )
        self.has_folders = repeats or not own_names <= names
        """Several items can agree, so each has a folder of its own in `$SWEEPD_IN`."""
        axes = upstream.definition.matrix + upstream.definition.candidates
        early_names = {name for axis in axes if not axis.after for name in axis.names}
        self._late = [at for at, name in enumerate(self.shared) if name not in early_names]
        self._blanks: set[tuple[int, ...]] = set()
        """For each kind of stand-in: the places in `shared` at which it is blank."""
        rows = items.outlines(db, run, upstream.ids if self.shared else ())
        self._entries = array("q", sorted(map(self._enter, rows)))

    def _enter(self, row: Row) -> int:
        values = self.values(json.loads(row["params"]))
        if blanks := tuple([at for at in self._late if not values[at]]):
            self._blanks.add(blanks)
        return int(self._bucket(values) + row["idx"] - self._ids.start)

    def values(self, params: Params) -> tuple[str, ...]:
        return tuple([as_text(params.get(name, "")) for name in self.shared])

    def _bucket(self, values: tuple[str, ...]) -> int:
        return int((hash(values) & _HASH_MASK) << _OFFSET_BITS)

    def agreeing(self, db: Database, run: int, values: tuple[str, ...]) -> Iterator[Row]:
        """The outlines of the items with these values, and of any stand-ins for them."""
        if not self.shared:
            yield from items.outlines(db, run, self._ids)
            return
        wanted = {values} | {
            tuple(["" if at in blanks else value for at, value in enumerate(values)])
            for blanks in self._blanks
        }
        ids = sorted({item_id for each in wanted for item_id in self._candidates(each)})
        for row in items.outlines(db, run, ids):
            own = self.values(json.loads(row["params"]))
            # A stand-in never succeeds, so a blank that has is a real value.
            if own == values or (own in wanted and row["state"] != "succeeded"):
                yield row

    def _candidates(self, values: tuple[str, ...]) -> list[int]:
        """The ids of the items with these values, and rarely of others with the same hash."""
        bucket = self._bucket(values)
        start = bisect.bisect_left(self._entries, bucket)
        end = bisect.bisect_left(self._entries, bucket + 2**_OFFSET_BITS, start)
        return [entry - bucket + self._ids.start for entry in self._entries[start:end]]


class Group:
    """The upstream items that one item needs, as they stood when this was made."""

    def __init__(
        self, db: Database, run: int, upstream: Upstream, index: _Index, values: tuple[str, ...]
    ) -> None:
        self._run, self.upstream, self._index, self._values = run, upstream, index, values
        self.succeeded = array("q")
        self.last_open: int | None = None
        """Of the items that have not ended, the one whose turn comes last."""
        self.summary: tuple[str, int] | None = None
        """The digest and the number of all its files, once they are known."""
        self._missing = ""
        """Names the first item that ended without success, as a reason for those that need it."""
        last_turn = -1
        for row in index.agreeing(db, run, values):
            if row["state"] == "succeeded":
                self.succeeded.append(row["idx"])
            elif row["state"] not in FINAL_PHASES:
                if row["turn"] > last_turn:
                    self.last_open, last_turn = row["idx"], row["turn"]
            elif not self._missing:
                which = f"item {index_of(row['idx'])} of stage {upstream.name}"
                what = "failed" if row["state"] == "failed" else "was cancelled"
                self._missing = f"it needs {which}, which {what}"

    def obstacle(self) -> ItemStatus | None:
        """The status of an item that needs this group, or None if it can have the files now."""
        is_allowed = self.upstream.allows_failures
        if self._missing and is_allowed is False:
            return ItemStatus("cancelled", self._missing, failure="need")
        if self.last_open is not None:
            return ItemStatus("waiting", waits_for=self.last_open)
        if self._missing and not self.succeeded:
            return ItemStatus("cancelled", self._missing, failure="need")
        if self._missing and is_allowed is None:
            return ItemStatus("waiting", waits_for=AWAITS_VERDICT)
        if self._index.shared and not self.succeeded:
            wanted = label(dict(zip(self._index.shared, self._values, strict=True)))
            reason = f"stage {self.upstream.name}, which it needs, has no item with {wanted}"
            return ItemStatus("failed", reason, failure="need")
        return None

    def files(self, db: Database) -> Iterator[tuple[str, File]]:
        """Every output of the group, with its path below `$SWEEPD_IN/NAME`."""
        for item_id, file in files.outputs_of_items(db, self._run, self.succeeded):
            yield self._path(item_id, file), file

    def files_at(self, db: Database, path: str) -> Iterator[tuple[str, File]]:
        """The output with this path, or those in the folder with this path."""
        item_ids = self.succeeded
        if self._index.has_folders:
            index, _, path = path.partition("/")
            item_ids = array(
                "q", [self.upstream.ids.start + int(index)] if index.isdecimal() else []
            )
        for item_id, file in files.outputs_of_items(db, self._run, item_ids, at=path):
            yield self._path(item_id, file), file

    def _path(self, item_id: int, file: File) -> str:
        name = file.name.removeprefix(files.OUTPUTS)
        # Folders are numbered from 0 for each build, so that equal outputs get equal digests.
        return f"{item_id - self.upstream.ids.start}/{name}" if self._index.has_folders else name

    def matching(self, db: Database, pattern: str) -> Iterator[tuple[str, File]]:
        """The files and folders that a pattern matches, in an item's outputs or with its folder."""
        start = int(self._index.has_folders)
        for path, file in self.files(db):
            parts = path.split("/")
            for end in range(start + 1, len(parts) + 1):
                whole, own = "/".join(parts[:end]), "/".join(parts[start:end])
                if matches(pattern, own) or (start and "/" in pattern and matches(pattern, whole)):
                    yield whole, file


class GroupFiles:
    """Gives an axis with `after` the outputs of a group."""

    def __init__(self, services: Services, group: Group) -> None:
        self._services, self._group = services, group

    def glob(self, pattern: str) -> list[str]:
        found = self._group.matching(self._services.reader(), pattern)
        return list(dict.fromkeys(path for path, _ in found))

    def read(self, path: str) -> str:
        group, name = self._group, self._group.upstream.name
        found = [file for _, file in group.matching(self._services.reader(), path)]
        if not found:
            raise Refused(
                f"stage {name} has no output {path!r}; write it, and list it in `outputs`"
            )
        if len(found) > 1:
            raise Refused(
                f"{len(found)} outputs of stage {name} are named {path!r}; give this stage the "
                "same parameters, or merge the files in a stage between"
            )
        if found[0].size > MAX_DATA_BYTES:
            raise Refused(f"{path} of stage {name} is over {MAX_DATA_BYTES >> 20} MiB; split it")
        return decode_text(b"".join(self._services.blobs.read(found[0])), path)


class _Share(NamedTuple):
    """What an item gets of one group."""

    group: Group
    paths: tuple[str, ...]
    """The values of its `glob` axes. If it has none, it gets every file."""

    @property
    def stage(self) -> str:
        return self.group.upstream.name

    def files(self, db: Database) -> Iterator[tuple[str, File]]:
        if not self.paths:
            return self.group.files(db)
        return iter({k: v for at in self.paths for k, v in self.group.files_at(db, at)}.items())

    def summary(self, db: Database) -> tuple[str, int]:
        if self.group.summary and not self.paths:
            return self.group.summary
        summary = _summary(self.files(db))
        if not self.paths:
            self.group.summary = summary
        return summary


class _LastRung(NamedTuple):
    """What a trial gets from its own item at the rung before. Any other item gets no files."""

    stage: str
    run: int
    item_id: int | None

    def files(self, db: Database) -> Iterator[tuple[str, File]]:
        ids = [] if self.item_id is None else [self.item_id]
        for _, file in files.outputs_of_items(db, self.run, ids):
            yield file.name.removeprefix(files.OUTPUTS), file


def _summary(named: Iterable[tuple[str, File]]) -> tuple[str, int]:
    """The digest of the files' names and content, and their number."""
    hasher, count = hashlib.sha256(), 0
    for path, file in named:
        hasher.update(f"{path}\0{file.sha256}{file.executable:d}\0".encode())
        count += 1
    return hasher.hexdigest()[:32], count


class Handed(NamedTuple):
    """The files that an item gets from all the stages that it needs."""

    shares: list[_Share | _LastRung]
    digests: dict[str, str]
    """By stage: a digest of the names and the content of its files."""
    is_shared: bool
    """Other items of the stage are handed the same files."""

    def files(self, db: Database) -> Iterator[tuple[str, File]]:
        for share in self.shares:
            for path, file in share.files(db):
                yield f"{share.stage}/{path}", file


class Needs:
    """The needs of one stage's items. It is safe to use from several threads."""

    def __init__(self, services: Services, run: int, stage: Stage, upstreams: Upstreams) -> None:
        """The loop adds to `upstreams` before it asks about an item that needs one."""
        self._services, self._run, self._stage, self._upstreams = services, run, stage, upstreams
        sweep = stage.definition.sweep
        self._globs: dict[str, list[str]] = {name: [] for name in stage.needs}
        for name, source in (sweep.matrix | sweep.candidates).items():
            if isinstance(source, dict) and "glob" in source and source.get("after") in self._globs:
                self._globs[source["after"]].append(name)
        self._index = functools.cache(self._make_index)
        self._ended_groups: dict[object, Group] = {}
        self._shared_folders: dict[str, tuple[Path, int]] = {}
        self._lock = threading.Lock()

    def _make_index(self, stage: str, build: str | None, names: frozenset[str]) -> _Index:
        return _Index(self._services.reader(), self._run, self._upstreams[stage, build], names)

    def shared_names(self, stage: str, build: str | None, names: frozenset[str]) -> list[str]:
        return self._index(stage, build, names).shared

    def group(
        self, stage: str, build: str | None, params: Params, seen: dict[object, Group]
    ) -> Group:
        """The items of `stage` that an item with these parameters needs.

        The caller keeps `seen` for one chunk of items, so that no group is read twice for it.
        """
        index = self._index(stage, build, frozenset(params))
        key = index, index.values(params)
        if (group := self._ended_groups.get(key) or seen.get(key)) is None:
            upstream, db = self._upstreams[stage, build], self._services.reader()
            group = seen[key] = Group(db, self._run, upstream, index, key[1])
            if group.last_open is None:
                self._remember(self._ended_groups, key, group, GROUPS_TO_REMEMBER)
        return group

    def _remember(self, memory: dict[K, V], key: K, value: V, limit: int) -> None:
        with self._lock:
            memory[key] = value
            if len(memory) > limit:
                del memory[next(iter(memory))]

    def resolve(
        self, params: Params, build: str | None, seen: dict[object, Group], repetition: int
    ) -> Handed | ItemStatus:
        """What the item is handed, or else why it has to wait or can never run."""
        groups = [self.group(stage, build, params, seen) for stage in self._stage.needs]
        if obstacles := [obstacle for group in groups if (obstacle := group.obstacle())]:
            return min(obstacles, key=lambda obstacle: obstacle.state == "waiting")
        db, digests, count, deciding = self._services.reader(), {}, 0, set()
        shares: list[_Share | _LastRung] = []
        for stage, group in zip(self._stage.needs, groups, strict=True):
            share = _Share(group, tuple([as_text(params[name]) for name in self._globs[stage]]))
            digests[stage], its_count = share.summary(db)
            if share.paths and not its_count:
                reason = f"stage {stage}, which it needs, has no output {share.paths[0]}"
                return ItemStatus("failed", reason, failure="need")
            shares.append(share)
            count += its_count
            deciding |= {*self.shared_names(stage, build, frozenset(params)), *self._globs[stage]}
        definition = self._stage.definition
        is_shared = not count or definition.measures or not deciding >= params.keys()
        if any(pattern.startswith(S3) for pattern in definition.sweep.inputs):
            is_shared = False  # the executor fetches the item's objects into the same folder
        if self._stage.step == "service":
            is_shared = False  # a server may well write to its data
        if (tune := definition.sweep.tune) and tune.rungs:
            (point, rung), earlier = tune.split_rung(params), None
            if rung:
                before = point | tune.ladder[rung - 1]
                earlier = items.success_at(db, self._run, self._stage.ids, before, repetition)
            shares.append(own := _LastRung(self._stage.name, self._run, earlier))
            digests[own.stage] = _summary(own.files(db))[0]
        return Handed(shares, digests, is_shared)

    def lay_out(self, handed: Handed, parent: Path, scan: InputScan) -> Path:
        """Makes a folder with the files. Items that are handed the same ones share it while intact.

        All such folders' paths have one length, since a path's length can change a program's speed.
        """
        key = repr(handed.digests)
        if handed.is_shared and (known := self._shared_folders.get(key)):
            folder, stamp = known
            if folder.is_dir() and stamp_of(folder, scan) == stamp:
                return folder
        folder = parent / f"{_SHARED if handed.is_shared else _PRIVATE}{secrets.token_hex(6)}"
        write_handed(self._services, handed, folder)
        if handed.is_shared:
            known = folder, stamp_of(folder, scan)
            self._remember(self._shared_folders, key, known, FOLDERS_TO_REMEMBER)
        return folder


def write_handed(services: Services, handed: Handed, folder: Path) -> None:
    for stage in handed.digests:
        (folder / stage).mkdir(parents=True, exist_ok=True)
    for path, file in handed.files(services.reader()):
        target = folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with target.open("wb") as copy:
                copy.writelines(services.blobs.read(file))
        except NotFound as error:
            raise Refused(f"a file that it needs is lost: {error}") from None
        target.chmod(0o555 if file.executable else 0o444)


def stamp_of(folder: Path, scan: InputScan) -> int:
    """A number that changes if any file in the folder is written, added or removed."""
    return scan.stamp(folder.parent, folder.name)


def is_shared_folder(folder: Path) -> bool:
    """Otherwise `lay_out` made it for one attempt alone, and it can go with that attempt."""
    return folder.name.startswith(_SHARED)
