"""Join the shards' JUnit reports into one: merge.py OUTPUTS_FOLDER TARGET."""

import sys
from pathlib import Path
from xml.etree import ElementTree

folder, target = sys.argv[1:]
merged = ElementTree.Element("testsuites")
for report in sorted(Path(folder).glob("*/junit.xml")):
    merged.extend(ElementTree.parse(report).iter("testsuite"))
ElementTree.ElementTree(merged).write(target, encoding="utf-8")
