"""The SQLite file that `sweepd export` writes, and adds to the next time."""

import contextlib
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import sqlite_utils

from sweepd import api
from sweepd.model.base.errors import NotFound, Refused

TABLES = ("runs", "items", "measurements")
APPLICATION_ID = int.from_bytes(b"swpx")
SECONDS_BETWEEN_COMMITS = 1
LOCK_WAIT_SECONDS = 60

_COLUMNS = {
    "runs": "id sweep kind build executor settings phase reason verdict origin parent created_at "
    "ended_at",
    "items": "run sweep stage item build params repetition phase reason cached attempts exit_code "
    "host started_at ended_at output",
    "measurements": "run sweep stage item build params metric labels value unit host measured_at "
    "cached executor settings kind",
    "builds": "sweep build position name subject committed_at",
    # These two say where the rows came from, and which of them need not be fetched again.
    "_daemon": "daemon",
    "_parts": "sweep run nonce version",
}
_TYPES: dict[str, type] = {"value": float} | dict.fromkeys(
    ("id", "run", "item", "parent", "repetition", "cached", "attempts", "exit_code", "position"),
    int,
)
_KEYS = {"runs": "id", "items": ("run", "stage", "item"), "builds": ("sweep", "build")}
_INDEXES = (
    ("measurements", ["run", "sweep"]),
    ("measurements", ["sweep", "metric"]),
    ("_parts", ["run", "sweep"]),
)
# Imports have no run, so only their sweep tells them apart.
_OF_PART = "run IS :run AND (:run IS NOT NULL OR sweep = :sweep)"


def update(
    path: Path,
    contents: api.ExportContents,
    sweep: str | None,
    pages_of: Callable[[api.ExportPart], Iterable[api.ExportPage]],
) -> dict[str, int]:
    """Write the parts that the file lacks or has another version of, and count their rows.

    Each part is written whole or not at all, so an interrupted export is simply run again.
    """
    try:
        with contextlib.closing(sqlite3.connect(path, LOCK_WAIT_SECONDS)) as connection:
            file = _ExportFile(path, connection, contents["daemon"])
            written = Counter[str]()
            # Every part is checked before any is written, so that a refusal changes nothing.
            due = [part for part in contents["parts"] if file.is_due(part)]
            for some in _in_batches(due):
                with file.transaction():
                    for part in some:
                        # Retention may drop a run after it was listed.
                        with contextlib.suppress(NotFound):
                            written += file.replace(part, pages_of(part))
            file.finish(contents, sweep)
            return {table: written[table] for table in TABLES}
    except sqlite3.Error as error:
        raise Refused(f"{path}: cannot export to it: {error}") from None


def _in_batches(parts: list[api.ExportPart]) -> Iterator[Iterator[api.ExportPart]]:
    """Divide the parts by time, since a commit for each small run would take most of it."""
    left = parts[::-1]

    def until(deadline: float) -> Iterator[api.ExportPart]:
        yield left.pop()
        while left and time.monotonic() < deadline:
            yield left.pop()

    while left:
        yield until(time.monotonic() + SECONDS_BETWEEN_COMMITS)


class _ExportFile:
    def __init__(self, path: Path, connection: sqlite3.Connection, daemon: str) -> None:
        self._path, self._connection = path, connection
        self._db = db = sqlite_utils.Database(connection, execute_plugins=False)
        with self.transaction():
            if not db.schema:
                self._create(daemon)
            if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise Refused(f"{path}: is not an export of sweepd's; choose a new file")
            if db.execute("SELECT daemon FROM _daemon").fetchone() != (daemon,):
                raise Refused(
                    f"{path}: is an export from another daemon, whose runs have the same ids as "
                    "this one's; choose a new file"
                )

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """It takes the lock at once, so that two exports to one file wait for each other."""
        self._connection.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def _create(self, daemon: str) -> None:
        db = self._db
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        for table, names in _COLUMNS.items():
            columns = {name: _TYPES.get(name, str) for name in names.split()}
            db.table(table).create(columns, pk=_KEYS.get(table))
        for table, indexed in _INDEXES:
            db.table(table).create_index(indexed)
        db.table("_daemon").insert({"daemon": daemon})

    def is_due(self, part: api.ExportPart) -> bool:
        sql = f"SELECT nonce, version FROM _parts WHERE {_OF_PART}"
        nonce, version = self._connection.execute(sql, part).fetchone() or (None, None)
        if nonce and part["nonce"] and nonce != part["nonce"]:
            raise Refused(
                f"{self._path}: its run {part['run']} is not the daemon's run {part['run']}, as "
                "happens once a backup is restored; choose a new file"
            )
        if nonce and version and not part["nonce"]:
            return False  # The file has all of a run of which the daemon has only the history.
        return version is None or version != part["version"]

    def replace(self, part: api.ExportPart, pages: Iterable[api.ExportPage]) -> Counter[str]:
        written, place = Counter[str](), {"run": part["run"], "sweep": part["sweep"]}
        with self._db.atomic():
            self._connection.execute("DELETE FROM runs WHERE id = :run", place)
            for table in ("items", "measurements", "_parts"):
                self._connection.execute(f"DELETE FROM {table} WHERE {_OF_PART}", place)
            for page in pages:
                own = ({**place, **item} for item in page["items"] if item["item"] is not None)
                written["runs"] += self._insert("runs", page["runs"])
                written["items"] += self._insert("items", own)
                written["measurements"] += self._insert_figures(part, page)
                self._insert("builds", page["builds"], "OR IGNORE")
            self._insert("_parts", [part])
        return written

    def _insert(self, table: str, rows: Iterable[Mapping[str, object]], conflict: str = "") -> int:
        """Columns are named, so a user may add some, and a later daemon may send more keys."""
        names = _COLUMNS[table].split()
        return self._insert_values(table, ([row[n] for n in names] for row in rows), conflict)

    def _insert_values(
        self, table: str, rows: Iterable[Sequence[object]], conflict: str = ""
    ) -> int:
        # One prepared statement is several times as fast as `insert_all` of sqlite-utils.
        names = _COLUMNS[table].split()
        marks = ",".join("?" * len(names))
        sql = f"INSERT {conflict} INTO {table} ({','.join(names)}) VALUES ({marks})"
        return self._connection.executemany(sql, rows).rowcount

    def _insert_figures(self, part: api.ExportPart, page: api.ExportPage) -> int:
        def rows() -> Iterator[tuple[object, ...]]:
            for item in page["items"]:
                place = (item["stage"], item["item"], item["build"], item["params"])
                how = (item["ended_at"], item["cached"], item["executor"], item["settings"])
                for figure in item["figures"]:
                    yield part["run"], part["sweep"], *place, *figure, *how, page["kind"]

        return self._insert_values("measurements", rows())

    def finish(self, contents: api.ExportContents, sweep: str | None) -> None:
        """Bring the builds' order up to date, and mark the runs whose end will never be known."""
        listed = {part["run"] for part in contents["parts"]}
        unfinished = """SELECT id FROM runs
            WHERE ended_at IS NULL AND phase != 'unknown' AND sweep = coalesce(?, sweep)"""
        sweeps = {(build["sweep"],) for build in contents["builds"]}
        with self.transaction():
            # A build that the history has renamed must not keep a position that is now another's.
            self._connection.executemany(
                "UPDATE builds SET position = NULL WHERE sweep = ?", sweeps
            )
            self._insert("builds", contents["builds"], "OR REPLACE")
            self._db.execute("DELETE FROM builds WHERE position IS NULL AND committed_at IS NULL")
            gone = [row for row in self._db.execute(unfinished, [sweep]) if row[0] not in listed]
            self._connection.executemany("UPDATE runs SET phase = 'unknown' WHERE id = ?", gone)
