"""Write the winner of each workload as PostgreSQL settings: write_best.py RESULTS_JSON TARGET."""

import json
import sys
from pathlib import Path

SETTINGS = """\
# For {clients} clients at scale {scale}
shared_buffers = {shared_buffers_mb}MB
commit_delay = {commit_delay}
synchronous_commit = {synchronous_commit}
"""

results, target = map(Path, sys.argv[1:])
workloads = json.loads(results.read_text()).get("workloads", [])
winners = [workload["params"] | workload["best"] for workload in workloads if workload["best"]]
target.write_text("\n".join(SETTINGS.format_map(winner) for winner in winners))
