"""docs/limits.md must state every limit that users meet, as the code has it."""

import importlib
import re
from collections import defaultdict
from pathlib import Path

from pydantic import BaseModel

from sweepd.model.config.keys import StorageBasics
from sweepd.model.sweep.keys import Sweep

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/limits.md").read_text()
UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20, "minutes": 60, "days": 86400}
FIGURE = rf"([\d,]+) ?({'|'.join(UNITS)})"
# They pace or divide the work, and no user meets them.
INTERNAL = """
    LARGEST MAX_LOG MAX_LOG_RATIO MAX_SOCKET_PATH MAX_STAMP
    MAX_STRETCH MAX_CONTENT MAX_LINE MAX_BATCHES_OF_LEADERS MAX_DEFERRED_BYTES MAX_ENDS
    MAX_ENDS_AT_ONCE MAX_FOLLOWED MAX_ID MAX_IDS MAX_IDS_TO_ASK_AFTER MAX_WAITS
    MAX_BYTES_IN_MEMORY
    MAX_GAP_SECONDS MAX_THREADS_PER_SAMPLE MAX_CACHED_PAGES MAX_NAMES_SHOWN
    MAX_FILES_LISTED MAX_HASHED_BYTES
    MAX_NAME_CHARACTERS MAX_RACE_RUNS MAX_TRIES MAX_PACKAGE_DEPTH MAX_PATH_LENGTH MAX_SERIES_AT_ONCE
    MAX_CALIBRATIONS MAX_EFFORT MAX_GROWTH MAX_ITERATIONS MAX_SLICES MAX_RATIOS_AT_ONCE
    MAX_PIECE_LENGTH MAX_QUIET_ROWS MAX_TITLE_LENGTH MAX_LINKS_IN_A_ROW MAX_RIVALS
    MAX_GENERAL_THREADS
"""


def amount(digits, unit):
    return int(digits.replace(",", "")) * UNITS[unit]


def constants(wanted):
    """Each name's whole values, in whichever modules define it."""
    found = defaultdict(set)
    for top in (ROOT / "daemon", ROOT / "plugins"):
        for path in top.rglob("*.py"):
            targets = " ".join(re.findall(r"^([A-Z_][A-Z_, =]*) = ", path.read_text(), re.M))
            for name in re.findall(r"\w+", targets):
                if wanted(name.lstrip("_")):
                    module = ".".join(path.relative_to(top).with_suffix("").parts)
                    value = getattr(importlib.import_module(module.removesuffix(".__init__")), name)
                    if isinstance(value, int):
                        found[name.lstrip("_")].add(value)
    return found


def test_the_page_has_every_constant_that_is_a_limit():
    stated = defaultdict(set)
    for digits, unit, name in re.findall(rf"{FIGURE}<!-- (\w+) -->", PAGE):
        stated[name].add(amount(digits, unit))

    def is_limit(name):
        is_bound = re.fullmatch(r"(MAX|LONGEST|LARGEST)(_.*)?(?<!_SECONDS)", name)
        return name in stated or (is_bound and name not in INTERNAL.split())

    assert dict(stated) == dict(constants(is_limit)), "fix docs/limits.md, or add to INTERNAL"


def test_the_page_has_the_largest_values_of_keys():
    rows = re.findall(rf"^\| ((?:`\w+\.\w+`(?:, )?)+) \| {FIGURE} \|$", PAGE, re.M)
    assert len(rows) > 5
    for keys, digits, unit in rows:
        for table, key in re.findall(r"(\w+)\.(\w+)", keys):
            kind = StorageBasics if table == "storage" else Sweep.model_fields[table].annotation
            [model] = [k for k in getattr(kind, "__args__", [kind]) if issubclass(k, BaseModel)]
            [most] = [rule.le for rule in model.model_fields[key].metadata if hasattr(rule, "le")]
            assert most == amount(digits, unit), key
