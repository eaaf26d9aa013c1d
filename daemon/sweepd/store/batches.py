"""Batches, from before their submission until they are released."""

from sweepd.store.database import Database, Row


def insert(
    db: Database, name: str, run: int, stage: str, executor: str, state: str, contents: str
) -> None:
    sql = "INSERT INTO batches (name, run, stage, executor, state) VALUES (?, ?, ?, ?, ?)"
    db.execute(sql, (name, run, stage, executor, state))
    db.execute("INSERT INTO batch_contents VALUES (?, ?)", (name, contents))


def save_state(db: Database, name: str, state: str) -> None:
    db.execute("UPDATE batches SET state = ? WHERE name = ?", (state, name))


def delete(db: Database, name: str) -> None:
    db.execute("DELETE FROM batches WHERE name = ?", (name,))
    db.execute("DELETE FROM batch_contents WHERE name = ?", (name,))


def abandon(db: Database, name: str, now: float) -> None:
    db.execute("UPDATE batches SET abandoned = ? WHERE name = ?", (now, name))


def abandoned(db: Database) -> list[Row]:
    return db.all("SELECT name, executor, abandoned FROM batches WHERE abandoned IS NOT NULL")


def left_over(db: Database) -> dict[str, int]:
    """By executor: how many outlive their runs, because they could not be stopped or released."""
    sql = """SELECT b.executor, count(*) FROM batches AS b CROSS JOIN runs ON runs.id = b.run
    WHERE ended IS NOT NULL GROUP BY b.executor"""
    return {row[0]: row[1] for row in db.all(sql)}


_WHOLE = "batches JOIN batch_contents USING (name)"
_OF_RUN = "WHERE run = ? AND abandoned IS NULL"


def get(db: Database, name: str) -> Row:
    return db.all(f"SELECT * FROM {_WHOLE} WHERE name = ?", (name,))[0]


def of_run(db: Database, run: int) -> list[Row]:
    return db.all(f"SELECT * FROM {_WHOLE} {_OF_RUN}", (run,))


def outline(db: Database, run: int) -> list[Row]:
    """Each batch's name, executor and stage. Damaged contents do not matter."""
    return db.all(f"SELECT name, executor, stage FROM batches {_OF_RUN}", (run,))
