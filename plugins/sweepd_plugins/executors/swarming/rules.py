"""The server's rules for a new task, applied to `[swarming]` before anything is sent."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

from sweepd.plugin import Refused
from sweepd_plugins.executors.swarming import CipdPackage, SwarmingSettings

INPUTS_FOLDER = ".sweepd-inputs"
"""Where a task's CAS inputs land, beside its packages and caches."""
OWN_TAG_PREFIX = "sweepd_"
MAX_COMBINATIONS = 8

# The server takes 256. The rest are kept for sweepd's own, two for each item of a job.
_MAX_TAGS = 128
_DIMENSION_KEY = re.compile(r"[A-Za-z_.-][A-Za-z0-9_.-]{0,63}")
_PACKAGE_PART = re.compile(r"(?!\.+\Z)(?:[a-z0-9_.-]|\$\{(?:platform|os|arch)\})+")
_INSTANCE_ID = re.compile(r"[0-9a-f]{40}|[A-Za-z0-9_-]{43}C")
_VERSION_TAG = re.compile(r"(?=.{3,400}\Z)[a-z0-9_-]+:(?! )[ -~]+(?<! )")
_VERSION_REF = re.compile(r"[a-z0-9_./-]{1,256}")
_CIPD_SERVER = re.compile(r"https://[^/\s]+\S*|http://(localhost|127\.0\.0\.1)(:\d+)?(/\S*)?")


def check_settings(settings: SwarmingSettings) -> None:
    faults = itertools.chain(
        _dimension_faults(settings.dimensions),
        _snapshot_faults(settings.snapshot_dimensions),
        _tag_faults(settings.tags),
        _cipd_faults(settings),
        _cache_faults(settings),
    )
    if text := "\n".join(f"swarming.{fault}" for fault in faults):
        raise Refused(text)


def is_ref(version: str) -> bool:
    """Tell whether a valid CIPD version can come to name another instance."""
    return ":" not in version and not _INSTANCE_ID.fullmatch(version)


def _fits(text: str, max_bytes: int) -> bool:
    return len(text.encode()) <= max_bytes


def _is_trim(value: str) -> bool:
    return value == value.strip() and _fits(value, 256)


def _dimension_faults(dimensions: dict[str, list[str]]) -> Iterator[str]:
    # The pool counts as one value.
    counts = [1]
    for key, values in dimensions.items():
        where = f"dimensions.{key}"
        choices = [value.split("|") for value in values]
        counts += map(len, choices)
        if key == "pool":
            yield f"{where}: the pool is set by the executor's `pool` in the config; remove this"
        elif not _DIMENSION_KEY.fullmatch(key):
            yield f"{where}: use up to 64 letters, digits and `_.-` as a key, with no digit first"
        elif not values:
            yield f"{where}: is an empty list; give a value, or remove it"
        elif not all(part and _is_trim(part) for parts in choices for part in parts):
            yield f"{where}: each value must have 1 to 256 bytes, with no space at either end"
        elif _repeats([*map(frozenset, choices)]) or any(map(_repeats, choices)):
            yield f"{where}: repeats a value; give each once"
        elif key == "id" and (len(values) > 1 or set(values[0]) & {"|", ":"}):
            yield f"{where}: must name one bot, with no `|` or `:`"
    if sum(counts) > 512:
        yield "dimensions: Swarming takes at most 512 values; remove some"
    if math.prod(counts) > MAX_COMBINATIONS:
        yield (
            f"dimensions: Swarming takes at most {MAX_COMBINATIONS} combinations of `|` "
            "alternatives; remove some"
        )


def _repeats(values: Sequence[object]) -> bool:
    return len(set(values)) < len(values)


def _snapshot_faults(keys: list[str]) -> Iterator[str]:
    for key in keys:
        if key == "pool":
            yield "snapshot_dimensions: every task has the same pool already; remove 'pool'"
        elif not _DIMENSION_KEY.fullmatch(key):
            yield f"snapshot_dimensions: {key!r} is not a dimension's key; give one like 'os'"


def _tag_faults(tags: list[str]) -> Iterator[str]:
    if len(tags) > _MAX_TAGS:
        yield f"tags: give at most {_MAX_TAGS}"
    for tag in tags:
        key, colon, value = tag.partition(":")
        if not (key and colon and _fits(key, 64) and _is_trim(value)):
            yield (
                f"tags: {tag!r} must be `key:value`, with a key of 1 to 64 bytes, and a value of "
                "up to 256 with no space at either end"
            )
        elif key == "swarming.terminate" or key.startswith(OWN_TAG_PREFIX):
            yield f"tags: the key {key!r} is reserved; choose another"


def _path_faults(where: str, path: str) -> Iterator[str]:
    parts = path.split("/")
    if path != "." and ({"", ".", ".."} & set(parts) or "\\" in path or not _fits(path, 256)):
        yield f'{where}: {path!r} must be a plain relative path of up to 256 bytes, like "a/b"'
    elif parts[0] == INPUTS_FOLDER:
        yield f"{where}: {INPUTS_FOLDER} is where sweepd puts inputs; choose another path"


def _cipd_faults(settings: SwarmingSettings) -> Iterator[str]:
    server, packages = settings.cipd_server, settings.cipd_packages
    if server is not None and not (_CIPD_SERVER.fullmatch(server) and _fits(server, 1024)):
        yield "cipd_server: must be an https address (http only on localhost)"
    if len(packages) > 64:
        yield "cipd_packages: Swarming takes at most 64; remove some"
    if _repeats([(package.path, package.name) for package in packages]):
        yield "cipd_packages: a package is given twice for one path; remove one"
    for number, package in enumerate(packages):
        yield from _package_faults(f"cipd_packages[{number}]", package)


def _package_faults(where: str, package: CipdPackage) -> Iterator[str]:
    if not all(map(_PACKAGE_PART.fullmatch, package.name.split("/"))):
        yield (
            f"{where}.name: {package.name!r} must be `/`-joined parts made of `a-z0-9_.-`, "
            "${platform}, ${os} and ${arch}"
        )
    forms = _INSTANCE_ID, _VERSION_TAG, _VERSION_REF
    if not any(form.fullmatch(package.version) for form in forms):
        yield (
            f"{where}.version: {package.version!r} must be an instance id, a `key:value` tag, "
            "or a ref in lower case"
        )
    yield from _path_faults(f"{where}.path", package.path)


def _cache_faults(settings: SwarmingSettings) -> Iterator[str]:
    if len(settings.caches) > 32:
        yield "caches: Swarming takes at most 32; remove some"
    taken = {package.path: f"the package {package.name}" for package in settings.cipd_packages}
    for name, path in settings.caches.items():
        where = f"caches.{name}"
        if not re.fullmatch(r"[a-z0-9_]{1,128}", name):
            yield f"{where}: use up to 128 of `a-z0-9_` as a cache's name"
        if path == ".":
            yield f"{where}: a cache cannot be the working folder itself; name a folder in it"
        yield from _path_faults(where, path)
        for other, owner in taken.items():
            if all(a == b for a, b in zip(path.split("/"), other.split("/"), strict=False)):
                yield f"{where}: {path!r} overlaps the path of {owner}; keep them apart"
        taken[path] = f"the cache {name}"
