"""The machines that things were measured on. Other tables refer to one by its number."""

import functools
import json
from collections.abc import Iterable

from sweepd.model.base.values import Machine
from sweepd.model.history.series import MachineChange
from sweepd.store.database import Database, to_json


def numbers(db: Database, machines: Iterable[Machine | None]) -> dict[Machine | None, int]:
    """Those that are new are added."""
    found: dict[Machine | None, int] = {}
    for machine in filter(None, set(machines)):
        text = (to_json(machine),)
        known = db.value("SELECT id FROM machines WHERE json = ?", text)
        found[machine] = known or db.value(
            "INSERT INTO machines VALUES (NULL, ?) RETURNING id", text
        )
    return found


def every(db: Database) -> dict[int, Machine]:
    return {number: _machine(text) for number, text in db.all("SELECT id, json FROM machines")}


def of_items(db: Database, run: int) -> dict[int, Machine]:
    """By index: where each item succeeded, if its executor said."""
    rows = db.execute(
        "SELECT a.idx, m.json FROM attempts AS a CROSS JOIN machines AS m ON m.id = a.machine "
        "WHERE a.run = ? AND a.outcome = 'succeeded' ORDER BY a.idx, a.number",
        (run,),
    )
    return {index: _machine(text) for index, text in rows}


@functools.lru_cache(maxsize=1024)
def _machine(text: str) -> Machine:
    return Machine(*json.loads(text))


def pack_change(change: MachineChange | None) -> str | None:
    return to_json(change) if change else None


def unpack_change(text: str | None) -> MachineChange | None:
    return MachineChange(*(Machine(*each) for each in json.loads(text))) if text else None
