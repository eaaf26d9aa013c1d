"""A migration moves an answer that is stored inside a run's progress out of it, unchanged."""

import contextlib
import json
import sqlite3
from pathlib import Path

import sweepd.store

MIGRATION = Path(sweepd.store.__file__).with_name("migrations") / "036_separate_answers.sql"


def test_an_answer_moves_with_every_digit():
    answer = {"verdict": "worse", "change": 0.1 + 0.2, "notes": ["é \u2028"], "low": None}
    stored = [json.dumps({"flaky": 2, "answer": answer}), '{"answer": null}', "{damaged"]
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE runs (id INTEGER PRIMARY KEY, progress TEXT)")
        db.executemany("INSERT INTO runs VALUES (?, ?)", enumerate(stored, 1))
        db.executescript(MIGRATION.read_text())
        [(run, moved)] = db.execute("SELECT run, json FROM answers")
        left = [row[0] for row in db.execute("SELECT progress FROM runs ORDER BY id")]
    assert (run, json.loads(moved)) == (1, answer)
    assert left == ['{"flaky":2}', *stored[1:]]
