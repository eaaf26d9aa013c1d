"""What the pages ask of the store, beyond what the API does."""

import json
from collections import Counter

from sweepd.model.run.kinds import TRAITS
from sweepd.store.database import Database
from sweepd.store.runs import IS_WORK

# A failed item takes the outcome of its last attempt, unless that attempt was not what failed.
_OUTCOME = """CASE
    WHEN state = 'succeeded' THEN iif(cached, 'cached', state)
    WHEN state = 'failed' THEN coalesce((
        SELECT iif(outcome IN ('succeeded', 'cancelled'), NULL, outcome) FROM attempts
        WHERE attempts.run = items.run AND attempts.idx = items.idx ORDER BY number DESC LIMIT 1
    ), state)
    WHEN state IN ('running', 'cancelled') THEN state
    ELSE 'queued' END"""

# One row comes back, since each further one would wait its turn for the interpreter's lock.
_OUTCOMES = f"""
WITH RECURSIVE stretch (first) AS (
    SELECT :start UNION ALL SELECT first + :step FROM stretch WHERE first + :step < :stop
)
SELECT json_group_object(CAST(first AS TEXT), (
    SELECT group_concat({_OUTCOME}) FROM items
    WHERE run = :run AND idx >= first AND idx < min(first + :step, :stop)
)) FROM stretch"""


def outcomes(db: Database, run: int, firsts: range) -> list[Counter[str]]:
    """How the items of each stretch stand. Items that have no row yet are not counted."""
    limits = {"run": run, "start": firsts.start, "stop": firsts.stop, "step": firsts.step}
    found = json.loads(db.value(_OUTCOMES, limits))
    return [Counter(words.split(",") if (words := found[str(n)]) else ()) for n in firsts]


def latest_runs(db: Database) -> dict[str, int]:
    """Each sweep's newest run of its own, or else its newest question, such as a comparison.

    It steps from name to name in the index.
    """
    questions = ", ".join(f"'{kind}'" for kind, traits in TRAITS.items() if traits.has_answer)
    newest = f"SELECT id FROM runs WHERE sweep = name AND {IS_WORK}"
    sql = f"""
    WITH RECURSIVE names (name) AS (
        SELECT min(sweep) FROM runs
        UNION ALL SELECT (SELECT min(sweep) FROM runs WHERE sweep > name) FROM names
        WHERE name IS NOT NULL
    )
    SELECT name, coalesce(
        ({newest} AND kind NOT IN ({questions}) ORDER BY id DESC LIMIT 1),
        ({newest} ORDER BY id DESC LIMIT 1)
    )
    FROM names WHERE name IS NOT NULL"""
    return {row[0]: row[1] or 0 for row in db.all(sql)}


def unfinished_runs(db: Database, limit: int) -> list[int]:
    """The runs under way, newest first. External runs may never end, so only recent ones count."""
    sql = """
    SELECT id FROM runs WHERE live AND ended IS NULL
    UNION SELECT id FROM runs WHERE id > (SELECT max(id) FROM runs) - 1000 AND ended IS NULL
    ORDER BY id DESC LIMIT ?"""
    return [row[0] for row in db.all(sql, (limit,))]
