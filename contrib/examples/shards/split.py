"""Deals the tests that pytest has listed into shards of about equal duration.

Usage: pytest --collect-only --quiet | python3 split.py SHARDS FOLDER
"""

import json
import statistics
import sys
from pathlib import Path


def junit_name(test):
    """`text/test_words.py::test_one[a]` is `text.test_words.test_one[a]` in a JUnit report."""
    path, _, name = test.partition(".py::")
    function, bracket, parameters = name.partition("[")
    return f"{path.replace('/', '.')}.{function.replace('::', '.')}{bracket}{parameters}"


count, folder = int(sys.argv[1]), Path(sys.argv[2])
record = Path("durations.json")
known = json.loads(record.read_text()) if record.exists() else {}
usual = statistics.median(known.values()) if known else 1
# The list ends at the first blank line. Warnings may follow it.
tests = sys.stdin.read().partition("\n\n")[0].splitlines()
seconds = {test: known.get(junit_name(test), usual) for test in tests}

shards = [[] for _ in range(min(count, len(tests)))]
totals = [0] * len(shards)
for test in sorted(tests, key=seconds.get, reverse=True):
    shortest = min(range(len(shards)), key=lambda at: (totals[at], len(shards[at])))
    shards[shortest].append(test)
    totals[shortest] += seconds[test]
for number, shard in enumerate(shards):
    (folder / f"{number}.txt").write_text("".join(f"{test}\n" for test in sorted(shard)))
