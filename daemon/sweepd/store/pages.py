"""What the pages ask of the store, beyond what the API does."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator

from sweepd.model.run.kinds import TRAITS
from sweepd.model.run.plan import MAIN_IDS
from sweepd.model.run.sample import PROFILED
from sweepd.store import history, items
from sweepd.store.database import Database, Row
from sweepd.store.runs import IS_WORK

# A failed item takes the outcome of its last attempt, unless that attempt was not what failed.
_OUTCOME = """CASE
    WHEN state = 'failed' THEN coalesce((
        SELECT iif(outcome IN ('succeeded', 'cancelled'), NULL, outcome) FROM attempts
        WHERE attempts.run = items.run AND attempts.idx = items.idx ORDER BY number DESC LIMIT 1
    ), state)
    WHEN state IN ('running', 'cancelled') THEN state
    ELSE 'queued' END"""

# One row comes back, since each further one would wait its turn for the interpreter's lock.
# Successes are most of a run, so they are only counted.
_OUTCOMES = f"""
WITH RECURSIVE stretch (first) AS (
    SELECT :start UNION ALL SELECT first + :step FROM stretch WHERE first + :step < :stop
)
SELECT json_group_object(CAST(first AS TEXT), json((
    SELECT json_array(
        count(*), total(cached), group_concat({_OUTCOME}) FILTER (WHERE state != 'succeeded')
    ) FROM items WHERE run = :run AND idx >= first AND idx < min(first + :step, :stop)
))) FROM stretch"""


def outcomes(db: Database, run: int, firsts: range) -> Iterator[dict[str, int]]:
    """How the items of each stretch stand. Items that have no row yet are not counted."""
    limits = {"run": run, "start": firsts.start, "stop": firsts.stop, "step": firsts.step}
    found = json.loads(db.value(_OUTCOMES, limits))
    for first in firsts:
        count, cached, words = found[str(first)]
        others = words.split(",") if words else []
        counts = {word: others.count(word) for word in set(others)}
        yield counts | {"cached": int(cached), "succeeded": count - int(cached) - len(others)}


_FAILED_ITEMS = f"""
SELECT items.idx, items.reason, params, number, outcome, measured_from, measured_to
FROM items INDEXED BY items_failed LEFT JOIN attempts
    ON (attempts.run, attempts.idx, number) = (items.run, items.idx, result_attempt)
WHERE items.run = ? AND items.idx >= ? AND items.idx < ? AND state = 'failed'
ORDER BY items.idx LIMIT {items.PAGE}"""


def failed_items(db: Database, run: int, ids: range) -> Iterator[Row]:
    """Each failed item among `ids`, with the attempt that it ended on, if it had one."""
    start = ids.start
    while rows := db.all(_FAILED_ITEMS, (run, start, ids.stop)):
        yield from rows
        start = rows[-1]["idx"] + 1


def profiled_ids(db: Database, run: int) -> range:
    """The ids of a run's profiled items, which follow all the others of `main`."""
    sql = "SELECT min(idx) FROM items WHERE run = ? AND role IN (?, ?)"
    return range(db.value(sql, (run, *PROFILED)) or 0, MAIN_IDS.stop)


def standings(db: Database) -> dict[str, Counter[str]]:
    """Count each sweep's suspects and, by verdict, its open changes, checked yet or not."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for found in (*history.open_changes(db), *history.unannounced(db)):
        if not found.change.accepted and found.change.confirmed is not False:
            counts[found.series.sweep][found.verdict] += 1
    sql = """SELECT sweep, count(*) FROM history_suspects JOIN history_series ON id = series
        WHERE NOT dismissed GROUP BY sweep"""
    for sweep, count in db.all(sql):
        counts[sweep]["suspect"] = count
    return counts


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
