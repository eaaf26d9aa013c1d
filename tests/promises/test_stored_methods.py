"""A run under way keeps its round's way of measuring, even if that is stored as a list."""

import json
import sqlite3
from pathlib import Path

import pytest
from pydantic import TypeAdapter

import sweepd.store
from sweepd.model.run.sample import Counted, Duet, Method, Profiled, Timed

MIGRATION = Path(sweepd.store.__file__).with_name("migrations") / "022_methods.sql"


@pytest.mark.parametrize(
    ("stored", "method"),
    [
        (None, None),
        ([False, False, None, False], Timed()),
        ([False, False, None, True], Timed(is_warm=True)),
        ([False, True, None, True], Counted(is_warm=True)),
        ([True, False, None, False], Duet()),
        ([True, True, None, True], Duet(alone=Counted(), is_warm=True)),
        ([False, False, "perf", False], Profiled()),
    ],
)
def test_a_stored_method_becomes_its_type(stored, method):
    db = sqlite3.connect(":memory:")
    db.execute("CREATE TABLE runs (id INTEGER PRIMARY KEY, progress TEXT)")
    progress = json.dumps({"stages": [{"round": 3, "method": stored}]})
    db.executemany("INSERT INTO runs VALUES (?, ?)", [(1, progress), (2, "{damaged")])
    db.executescript(MIGRATION.read_text())
    migrated, damaged = (row[0] for row in db.execute("SELECT progress FROM runs ORDER BY id"))
    db.close()
    [stage] = json.loads(migrated)["stages"]
    assert TypeAdapter(Method | None).validate_json(json.dumps(stage["method"])) == method
    assert (stage["round"], damaged) == (3, "{damaged")
