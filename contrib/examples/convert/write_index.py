"""List which scan became which image: write_index.py RESULTS_JSON TARGET."""

import csv
import json
import sys
from pathlib import Path

results, target = map(Path, sys.argv[1:])
with target.open("w", newline="") as file:
    index = csv.DictWriter(file, ["scan", "png", "width", "height"])
    index.writeheader()
    index.writerows(filter(None, json.loads(results.read_text())["outputs"]))
