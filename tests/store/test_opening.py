import contextlib
import os
import shutil

import pytest

from sweepd.model.base.errors import Refused
from sweepd.store import database
from sweepd.store.database import Database, open_for_writing
from sweepd.store.upkeep import backup


@pytest.fixture
def state(tmp_path):
    """After a clean stop, with one fact stored."""
    (tmp_path / "state").mkdir()
    with contextlib.closing(open_for_writing(tmp_path / "state")) as db:
        database.fact(db, "first", "x" * 50_000)
    return tmp_path / "state"


def facts(state):
    with contextlib.closing(open_for_writing(state)) as db:
        return [row[0] for row in db.all("SELECT name FROM facts ORDER BY name")]


def crashed(state, meanwhile=lambda: None):
    """The folder as a crash would leave it, with a second fact in the log."""
    with contextlib.closing(open_for_writing(state)) as db:
        meanwhile()
        database.fact(db, "second", "x" * 50_000)
        return shutil.copytree(state, state.with_name("crashed"))


def test_the_writer_leaves_a_whole_file_though_readers_stay(state, tmp_path):
    writer = open_for_writing(state)
    with contextlib.closing(Database(state, writable=False)) as reader:
        database.fact(writer, "second", "")
        assert reader.value("SELECT count(*) FROM facts") == 2
        writer.close()
        shutil.copy(state / "sweepd.db", tmp_path)
    assert facts(tmp_path) == ["first", "second"]


@pytest.mark.parametrize("size", [0, 1, 99, 4096, 20_000, -4096, -1])
def test_a_file_that_was_cut_short_is_refused_untouched(state, size):
    path = state / "sweepd.db"
    path.write_bytes(cut := path.read_bytes()[:size])
    with pytest.raises(Refused, match=r"sweepd\.db: is cut short"):
        open_for_writing(state)
    assert path.read_bytes() == cut


@pytest.mark.parametrize("size", [0, 20_000])
def test_a_log_does_not_hide_that_the_file_was_cut(state, size):
    folder = crashed(state)
    os.truncate(folder / "sweepd.db", size)
    with pytest.raises(Refused, match="restore a backup"):
        open_for_writing(folder)


def test_a_missing_file_is_not_made_anew(state):
    for path in state.glob("sweepd.db*"):
        path.unlink()
    with pytest.raises(Refused, match="is missing, but this state folder has been used"):
        open_for_writing(state)


def test_a_crash_loses_nothing_even_in_a_checkpoint_or_the_first_start(state, tmp_path):
    folder = crashed(state)
    with (folder / "sweepd.db").open("r+b") as file:  # a checkpoint writes the first page first
        file.write((state / "sweepd.db").read_bytes()[:4096])
    assert facts(folder) == ["first", "second"]
    (tmp_path / "sweepd.new").write_bytes(b"half")
    assert facts(tmp_path) == []


@pytest.mark.parametrize("made_by", ["backup", "copy"])
def test_a_restored_file_is_kept_from_the_old_ones_log(state, tmp_path, made_by):
    shutil.copy(state / "sweepd.db", tmp_path)
    (tmp_path / "backup").mkdir()
    folder = crashed(state, lambda: backup.checked_copy(state, tmp_path / "backup"))
    shutil.copy(tmp_path / ("backup" if made_by == "backup" else "") / "sweepd.db", folder)
    with pytest.raises(Refused, match=r"sweepd\.db-wal: is left from .* delete it"):
        open_for_writing(folder)
    (folder / "sweepd.db-wal").unlink()
    assert facts(folder) == ["first"]


def test_a_backup_notices_a_changed_byte_in_a_log(state, tmp_path):
    with contextlib.closing(open_for_writing(state)) as db:
        db.execute("INSERT INTO files VALUES (7, 0, 1, 'log', 1, 'other', 0, NULL, 0, x'00')")
    with pytest.raises(backup.Damaged, match="log of run 7"):
        backup.checked_copy(state, tmp_path)
