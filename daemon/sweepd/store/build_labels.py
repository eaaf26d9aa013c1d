"""What git says of commits, so that showing one needs no repository."""

import json
from collections.abc import Iterable

from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.values import Json
from sweepd.store.database import Database, to_json


def save(db: Database, labels: Iterable[BuildLabel]) -> None:
    rows = [(each.build, to_json(each.to_json())) for each in labels]
    db.many("INSERT OR REPLACE INTO build_labels VALUES (?, ?)", rows)


def of(db: Database, builds: Iterable[str | None]) -> dict[str, Json]:
    """As replies hold them. A build that is no known commit is left out."""
    sql = "SELECT * FROM build_labels WHERE build IN (SELECT value FROM json_each(?))"
    rows = db.all(sql, (to_json(list(set(builds))),))
    return {row["build"]: json.loads(row["json"]) for row in rows}
