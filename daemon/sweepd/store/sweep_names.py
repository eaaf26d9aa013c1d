"""Which files go by which name."""

from collections.abc import Iterable
from typing import NamedTuple

from sweepd.store.database import Database, marks


class Holder(NamedTuple):
    """A file that was submitted, with all by which it can be known again."""

    wanted: str
    place: str
    name: str
    witness: str
    """A path that is gone once the file has moved. Empty if its text came from another host."""
    repository: str
    """The origin of the clone that it lies in, and its path there. Or empty."""
    work: str
    """A fingerprint of what it runs."""


def holders(db: Database, wanted: str) -> list[Holder]:
    sql = f"SELECT {', '.join(Holder._fields)} FROM sweep_names WHERE wanted = ?"
    return [Holder(*row) for row in db.all(sql, (wanted,))]


def is_taken(db: Database, name: str) -> bool:
    sql = "SELECT 1 FROM sweep_names WHERE name = ?1 UNION ALL SELECT 1 FROM runs WHERE sweep = ?1"
    return db.one(f"{sql} LIMIT 1", (name,)) is not None


def save(db: Database, holder: Holder, gone: Iterable[Holder]) -> None:
    db.many("DELETE FROM sweep_names WHERE wanted = ? AND place = ?", [each[:2] for each in gone])
    db.execute(f"INSERT OR REPLACE INTO sweep_names VALUES ({marks(holder)})", holder)


def release(db: Database, name: str) -> None:
    db.execute("DELETE FROM sweep_names WHERE name = ?", (name,))
