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
"""On the resources and pods that are made for one item: the item's `resource_name`."""
COMPANION = "sweepd/companion"
"""On a pod that serves an item's jobs, and whose end is not waited for."""
ROLE = "sweepd/role"
"""An annotation that tells an item's jobs apart, and is the same for every item."""
PILOT = "sweepd/pilot"
TUNED_BY = "sweepd/tuned-by"
"""On a node: the batch that holds it. Setting it is what takes the node."""
TUNED_API = "tuned.openshift.io/v1"

MAIN = "main"
FETCHER = "sweepd-inputs"
"""The init container that brings an item's files to a manifest's pod."""
DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


def resource_name(batch_name: str, part: int | str) -> str:
    # Short, since operators build the names of pods and hosts from it.
    return f"sweepd-{hashlib.sha256(batch_name.encode()).hexdigest()[:12]}-{part}"


def selector(labels: Mapping[str, str | Sequence[str]]) -> str:
    return ",".join(
        f"{key}={value}" if isinstance(value, str) else f"{key} in ({','.join(value)})"
        for key, value in labels.items()
    )
