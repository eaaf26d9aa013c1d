"""Batches, from before their submission until they are released."""

from sweepd.store.database import Database, Row


def insert(db: Database, name: str, run: int, executor: str, state: str, contents: str) -> None:
    db.execute("INSERT INTO batches VALUES (?, ?, ?, ?)", (name, run, executor, state))
    db.execute("INSERT INTO batch_contents VALUES (?, ?)", (name, contents))


def save_state(db: Database, name: str, state: str) -> None:
    db.execute("UPDATE batches SET state = ? WHERE name = ?", (state, name))


def delete(db: Database, name: str) -> None:
    db.execute("DELETE FROM batches WHERE name = ?", (name,))
    db.execute("DELETE FROM batch_contents WHERE name = ?", (name,))


def of_run(db: Database, run: int) -> list[Row]:
    return db.all("SELECT * FROM batches JOIN batch_contents USING (name) WHERE run = ?", (run,))
