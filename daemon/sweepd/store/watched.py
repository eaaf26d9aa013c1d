"""The sweeps in `sweeps_dir`, and where their triggers stand."""

import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

from sweepd.model.base.values import Json
from sweepd.store.database import Database, to_json

_ONE_TRIGGER = "sweep = ? AND type = ? AND number = ?"


class TriggerKey(NamedTuple):
    sweep: str
    type: str
    number: int


def good_texts(db: Database) -> dict[str, str]:
    return {row["path"]: row["text"] for row in db.all("SELECT * FROM sweep_files")}


def save_good_texts(db: Database, texts: Mapping[str, str]) -> None:
    old = good_texts(db)
    db.many("DELETE FROM sweep_files WHERE path = ?", [(path,) for path in old.keys() - texts])
    db.many("INSERT OR REPLACE INTO sweep_files VALUES (?, ?)", texts.items() - old.items())


def trigger_state(db: Database, key: TriggerKey) -> Json | None:
    text = db.value(f"SELECT json FROM trigger_states WHERE {_ONE_TRIGGER}", key)
    return None if text is None else dict(json.loads(text))


def save_trigger_state(db: Database, key: TriggerKey, state: Json) -> None:
    db.execute("INSERT OR REPLACE INTO trigger_states VALUES (?, ?, ?, ?)", (*key, to_json(state)))


def keep_trigger_states(db: Database, keys: Collection[TriggerKey]) -> None:
    stored = [TriggerKey(*row) for row in db.all("SELECT sweep, type, number FROM trigger_states")]
    db.many(f"DELETE FROM trigger_states WHERE {_ONE_TRIGGER}", set(stored) - set(keys))
