"""Prints the shards' JUnit reports as one, and notes each test's duration for the next split.

Usage: python3 merge.py REPORT...
"""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

merged = ElementTree.Element("testsuites")
for report in sys.argv[1:]:
    merged.extend(ElementTree.parse(report).iter("testsuite"))
ElementTree.ElementTree(merged).write(sys.stdout.buffer, encoding="utf-8")

seconds = {
    f"{case.get('classname')}.{case.get('name')}": float(case.get("time"))
    for case in merged.iter("testcase")
}
record = Path("durations.json")
# A run with --only has not seen every test, so the others keep their durations.
known = json.loads(record.read_text()) if record.exists() else {}
record.write_text(json.dumps(known | seconds, indent=2))
