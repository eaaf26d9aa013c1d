"""Older releases did not note which sweep published an object."""

import contextlib
import sqlite3
from pathlib import Path

import sweepd.store

MIGRATION = Path(sweepd.store.__file__).with_name("migrations") / "018_pods_and_publishers.sql"
STORED = """
CREATE TABLE attempts (run);
CREATE TABLE workspaces (state, maker_run);
CREATE TABLE runs (id, sweep);
CREATE TABLE files (run, idx, name, sha256, key, data);
CREATE TABLE published (uri, sha256, version);
INSERT INTO runs VALUES (1, 'one'), (2, 'one'), (3, 'two');
INSERT INTO files (run, idx, name, sha256) VALUES
    (1, 0, 'outputs/d/a', 'A'), (2, 0, 'outputs/d/a', 'A'),
    (1, 0, 'outputs/b', 'B'), (3, 0, 'outputs/b', 'B');
INSERT INTO published (uri, sha256) VALUES
    ('s3://x/out/d/a', 'A'), ('s3://x/out/b', 'B'), ('s3://x/out/c', 'C');
"""


def test_an_object_is_traced_only_to_the_one_sweep_that_can_have_made_it():
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.executescript(STORED + MIGRATION.read_text())
        traced = "SELECT uri, publisher, prefix FROM published WHERE publisher IS NOT NULL"
        assert db.execute(traced).fetchall() == [("s3://x/out/d/a", "one", "s3://x/out/")]
