"""The programs that a build may call. Calls here block."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from sweepd.analysis.phrases import some
from sweepd.engine.runs.own_code import is_project_file, working_tree
from sweepd.engine.services.write_ledger import read_json, write_json
from sweepd.model.base.errors import Refused
from sweepd.model.run.definition import Definition
from sweepd.model.sweep.cache_key import fingerprint

# Installers write the same small launchers again and again, so those are known by content.
MAX_HASHED_BYTES = 1024

Programs = dict[str, str]
"""The version of each program, by the name under which a build finds it."""


def programs(definition: Definition, variables: dict[str, str]) -> Programs:
    """Those on the build's `PATH`, and those that it names by absolute paths."""
    found: Programs = {}
    for name, path in _candidates(definition, variables):
        if name not in found and (version := _version(path)):
            found[name] = version
    return found


def _candidates(definition: Definition, variables: dict[str, str]) -> Iterator[tuple[str, str]]:
    search = (definition.options.env | variables).get("PATH", os.defpath)
    project = working_tree(definition) or definition.folder.resolve()
    for folder in dict.fromkeys(filter(os.path.isabs, search.split(":"))):
        if not is_project_file(Path(folder), project):
            with contextlib.suppress(OSError):
                yield from ((name, f"{folder}/{name}") for name in os.listdir(folder))
    text = " ".join([definition.sweep.steps.build or "", *variables.values()])
    for path in re.findall(r"(?<![\w}\"./])/[\w.+/-]+", text):
        if not is_project_file(Path(path), project):
            yield path, path


def _version(path: str) -> str | None:
    try:
        facts = os.stat(path)
        if not (stat.S_ISREG(facts.st_mode) and facts.st_mode & 0o111):
            return None
        if facts.st_size <= MAX_HASHED_BYTES:
            return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return None
    return f"{facts.st_ino} {facts.st_size} {facts.st_mtime_ns}"


def toolchain_of_run(definition: Definition, variables: dict[str, str], root: Path) -> Programs:
    """The programs as the run first saw them. `root` is the run's folder.

    Refuses a run with several builds if one of those programs has been replaced since.
    """
    record = root / f"{fingerprint(variables.get('PATH'))}.programs"
    nothing: Programs = {}
    first, now = read_json(record, nothing), programs(definition, variables)
    replaced = sorted(name for name in first.keys() & now.keys() if first[name] != now[name])
    if replaced and definition.has_several_builds:
        raise Refused(
            f"{some(replaced)} changed during this run, so its builds would not come from one "
            "toolchain; run it again, or if `build` installs there, install to $SWEEPD_BUILT"
        )
    if now.keys() - first.keys():
        write_json(record, now | first)
    return {name: first.get(name, version) for name, version in now.items()}
