"""The files that a local item leaves outside $SWEEPD_OUT. Calls here block.

The cache cannot put them back, so a result is reused only while they are as the item left them.
"""

import functools
import json
import os
from collections.abc import Iterator, Set
from pathlib import Path

from sweepd.engine.runs.item_files import NamedFiles
from sweepd.engine.runs.tasks import TaskFactory
from sweepd.engine.services.inputs import entries_of
from sweepd.engine.services.write_ledger import version_of
from sweepd.model.base.patterns import file_state
from sweepd.model.sweep.mentions import Use
from sweepd.plugin import Task

ANY_VERSION = ""


def fault_in(left: str) -> str:
    """Why a cache entry that left these files cannot be reused, if it cannot."""
    for path, version in json.loads(left).items():
        if (state := file_state(path)) is None:
            return f"left {path}, which is gone"
        if version not in (ANY_VERSION, version_of(state)):
            return f"left {path}, which has changed"
    return ""


class SideFiles:
    """For the items that one poll found ended."""

    def __init__(self, tasks: TaskFactory) -> None:
        self._tasks, self._definition = tasks, tasks.definition
        self._entries = functools.cache(entries_of)
        self._usual: dict[object, str | None] = {}
        """What was left by items whose parameters name no file, by all else that they read."""

    @functools.cached_property
    def _named(self) -> NamedFiles:
        return NamedFiles(self._tasks.files, is_first_look=False)

    def of(self, task: Task) -> str | None:
        """The version of each file by its path, as JSON. None if it left none."""
        if self._tasks.remote or not self._definition.sweep.cache:
            return None
        if not self._named.is_usual(task.values, task.workdir):
            return self._find(task)
        build = task.values["build"] or None
        key = task.workdir, self._tasks.key_variation(task.values, build, self._named)
        if key not in self._usual:
            self._usual[key] = self._find(task)
        return self._usual[key]

    def _find(self, task: Task) -> str | None:
        folder, since = task.workdir, self._named.began_ns
        found = sorted(self._named.existing(task.values, folder), key=lambda each: each[1])
        if not found:
            return None
        listed = self._tasks.listed_files(task.values, folder)
        keyed = {
            *map(os.path.normpath, listed),
            *self._named.inputs(task.values, folder, lambda: listed),
        }
        left = {}
        for name, (use, used) in {name: (use, used) for name, use, used in found}.items():
            if name in keyed or not (state := self._named.state(folder, name)):
                continue
            # A file that did not change during the run may as well have been read.
            if state.changed_ns < since or (use is not Use.APPENDED and self._is_own(used)):
                left[name] = version_of(state)
            elif use is not Use.APPENDED or self._definition.traits.is_one_off:
                left[name] = ANY_VERSION
        if not left:
            own = {name for name, _, used in found if name in keyed and used}
            left = dict.fromkeys(self._made_from(own, folder, since), ANY_VERSION)
        paths = {os.path.join(folder, name): version for name, version in left.items()}
        # The run's own folders, such as a checkout, are not meant to outlast it.
        root = os.path.join(self._tasks.folders.root, "")
        lasting = {path: version for path, version in paths.items() if not path.startswith(root)}
        return json.dumps(lasting) if lasting else None

    def _is_own(self, used: Set[str]) -> bool:
        """Whether a name that is made from these parameters belongs to one item alone."""
        definition = self._definition
        axes = definition.matrix + definition.candidates
        is_once = definition.sweep.repetitions == 1 and not definition.traits.is_adaptive
        return is_once and all(not used.isdisjoint(axis.names) for axis in axes if axis.size != 1)

    def _made_from(self, inputs: Set[str], folder: Path, since: float) -> Iterator[str]:
        """New files with an input's stem, as `flac a.wav` and `cp a.wav out/` make."""
        for name in inputs:
            parent, base = os.path.split(name)
            for place in {parent, *self._named_folders}:
                for other in _by_stem(self._entries(folder / place)).get(_stem(base), ()):
                    made = os.path.join(place, other)
                    state = self._named.state(folder, made) if made != name else None
                    if state and state.changed_ns >= since:
                        yield made

    @functools.cached_property
    def _named_folders(self) -> list[str]:
        top = self._definition.folder
        return [word for word in self._tasks.files.words if os.path.isdir(top / word)]


def _stem(name: str) -> str:
    return name.lstrip(".").partition(".")[0]


@functools.lru_cache(maxsize=8)
def _by_stem(names: frozenset[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(_stem(name), []).append(name)
    return groups
