"""The names and labels by which sweepd finds its own objects again."""

import hashlib
import re
from collections.abc import Mapping, Sequence

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")

PREFIX = "sweepd/"
BATCH = "sweepd/batch"
RUN = "sweepd/run"
ITEM = "sweepd/item"
"""On every pod that runs an item, for other items to keep away from."""
RESOURCE = "sweepd/resource"
PILOT = "sweepd/pilot"
TUNED_BY = "sweepd/tuned-by"
"""On a node: the batch that holds it. Setting it is what takes the node."""
TUNED_API = "tuned.openshift.io/v1"

MAIN = "main"
DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


def resource_name(batch_name: str, part: int | str) -> str:
    # Short, since operators build the names of pods and hosts from it.
    return f"sweepd-{hashlib.sha256(batch_name.encode()).hexdigest()[:12]}-{part}"


def selector(labels: Mapping[str, str | Sequence[str]]) -> str:
    return ",".join(
        f"{key}={value}" if isinstance(value, str) else f"{key} in ({','.join(value)})"
        for key, value in labels.items()
    )
