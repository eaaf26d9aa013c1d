"""Names of compiled functions, less what changes from one build to the next."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable

from sweepd.plugin import Frame

# Compilers split and specialise functions, and number the pieces as they come.
_CLONE = r"\.(?:isra|constprop|part|cold|llvm|lto_priv|localalias|specialized|__uniq)(?:\.\d+)*"
_VARYING = re.compile(rf"(?: \[clone (?:{_CLONE})+\]|{_CLONE}|::h[0-9a-f]{{16}}|@@?[A-Z][\w.]*)+$")
_UNNAMED = re.compile(r"\[unknown\]|0x[0-9a-f]+|\?\?\?")
# A library's version, the hash that Cargo adds, and the process that a JIT's map belongs to.
_FILE_VERSION = re.compile(r"(?<=\.so)[.\d]+$|-[0-9a-f]{16}$|(?<=^perf)-\d+(?=\.map$)")


@functools.lru_cache(maxsize=2**16)
def native_frame(symbol: str, path: str) -> Frame:
    name = "" if _UNNAMED.fullmatch(symbol) else _VARYING.sub("", symbol)
    file = "" if _UNNAMED.fullmatch(path) else path.removesuffix(" (deleted)").rpartition("/")[2]
    return Frame(name, _FILE_VERSION.sub("", file))


def frames_apart(functions: Iterable[tuple[str, str]]) -> dict[tuple[str, str], Frame]:
    """Make a frame for each symbol and path, with the folders that tell namesakes apart."""
    namesakes = defaultdict(list)
    for symbol, path in functions:
        namesakes[native_frame(symbol, path)].append((symbol, path))
    frames = {}
    for frame, same in namesakes.items():
        folders = {path: path.split("/")[:-1] for _, path in same}
        levels = map(set, zip(*folders.values(), strict=False))
        shared = len([*itertools.takewhile(lambda names: len(names) == 1, levels)])
        for symbol, path in same:
            file = "/".join([*folders[path][shared:], frame.file])
            frames[symbol, path] = frame._replace(file=file)
    return frames
