"""The event-merge cases. Their expectations are model-labelled."""

import json
from datetime import datetime
from pathlib import Path

CASES = json.loads((Path(__file__).parents[1] / "data" / "merge-cases.json").read_text())


def comparable(record):
    return {
        key: datetime.fromisoformat(value) if key.endswith("_at") and value else value
        for key, value in record.items()
    }
