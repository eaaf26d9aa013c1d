"""The presigned URLs by which pods reach the bucket, kept where they can be signed again.

A URL dies with the keys that signed it, which for a role is within hours. So the launcher looks
each one up when it needs it, in ConfigMaps that the kubelet keeps up to date.
"""

import base64
import contextlib
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from urllib.parse import quote

from sweepd.plugin import Batch, Input, Task, launcher
from sweepd_plugins.executors.staging import Staging

_INLINE_INPUT_BYTES = 512 * 1024
"""A batch with more than this sends its files through the bucket."""
_TABLE = "links-"
_TABLE_BYTES = 500_000
"""For what differs between URLs. The rest of a ConfigMap is room for what they share."""
_URL_OVERHEAD = 250
_SIGNATURE = re.compile(r"&X-Amz-Signature=\w+")
_SIGNER = re.compile(r"X-Amz-Credential=[^&]*")
"""The key and the day, so even lasting keys sign again long before a URL's week is over."""

# A table has lines `KEY SHARED URL`, and `SHARED QUERY` for a query that many URLs end with.
# It is read in one go, since it can be replaced at any moment.
_LOOK_UP = """sw_linked() {
sw_table=$(cat "%s/$2") && sw_link=$(printf '%%s\\n' "$sw_table" | grep "^$3 ") || return
sw_link=${sw_link#* } sw_how=$1
sw_query=$(printf '%%s\\n' "$sw_table" | grep "^${sw_link%%%% *} ") || return
shift 3
"$sw_how" "${sw_link#* }${sw_query#* }" "$@"
}"""


def holds_links(config_map: Mapping[str, str]) -> bool:
    return any(name.startswith(_TABLE) for name in config_map)


def prelude(mount: str) -> str:
    return _LOOK_UP % mount


class Links:
    """`fetch` and `send` fit a `launcher.Transport` that has the `prelude`."""

    def __init__(self, staging: Staging, batch: Batch) -> None:
        self._staging, self._batch = staging, batch
        self._signer: list[str] | None = None
        inputs = (file for task in batch.tasks for file in task.inputs if not file.uri)
        sizes = {file.digest: file.size for file in inputs}
        self.carries_files = sum(sizes.values()) > _INLINE_INPUT_BYTES

    def fetch(self, task: Task, file: Input) -> launcher.Command:
        # An object that has been replaced since it was keyed must not pass for the old one.
        condition = f'If-Match: "{file.digest}"' if file.uri else ""
        how, _, header = launcher.http_get("", condition)
        return ("sw_linked", how, *self._places["GET", self._staging.locate(task, file)], header)

    def send(self, task: Task) -> launcher.Command:
        how, _ = launcher.http_put("")
        return ("sw_linked", how, *self._places["PUT", self._staging.outputs_uri(task)])

    def tables(self) -> list[dict[str, str]]:
        """The `binaryData` of a ConfigMap for each."""
        lines: dict[str, list[str]] = {}
        shared: dict[str, dict[str, str]] = {}
        for (method, uri), (table, key) in self._places.items():
            address, mark, query = self._staging.sign(method, uri).partition("?")
            if signature := _SIGNATURE.search(query):
                address += f"?{signature[0][1:]}"
                query = "&" + _SIGNATURE.sub("", query)
            else:
                address, query = address + mark + query, ""
            queries = shared.setdefault(table, {})
            name = queries.setdefault(query, f"q{len(queries)}")
            lines.setdefault(table, []).append(f"{key} {name} {address}\n")
        for table, queries in shared.items():
            lines[table] += [f"{name} {query}\n" for query, name in queries.items()]
        return [
            {table: base64.b64encode("".join(text).encode()).decode()}
            for table, text in lines.items()
        ]

    @contextlib.contextmanager
    def renewed(self) -> Iterator[list[dict[str, str]]]:
        """New tables, or none if the same keys would sign them as signed the last to be stored."""
        probe = next(iter(self._places), None)
        signer = _SIGNER.findall(self._staging.sign(*probe)) if probe else []
        yield self.tables() if signer != self._signer else []
        self._signer = signer

    @cached_property
    def _places(self) -> dict[tuple[str, str], tuple[str, str]]:
        """A method and an address, to their table and key. It depends on the batch alone."""
        wanted = []
        for task in self._batch.tasks:
            files = (file for file in task.inputs if file.uri or self.carries_files)
            wanted += [("GET", self._staging.input_uri(file)) for file in files]
            if self._batch.shape.outputs:
                wanted.append(("PUT", self._staging.outputs_uri(task)))
        places, size = {}, 0
        for key, (method, uri) in enumerate(dict.fromkeys(wanted)):
            places[method, uri] = f"{_TABLE}{size // _TABLE_BYTES}", str(key)
            size += len(quote(uri)) + _URL_OVERHEAD
        return places
