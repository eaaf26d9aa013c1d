"""The files that cached items depend on besides their `inputs`. Calls here block.

These are the files that the command names and does not write, and with no `inputs` the rest of the
sweep's folder.
"""

import contextlib
import functools
import json
import os
import stat
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from sweepd.engine.services.inputs import content_mark, entries_of
from sweepd.engine.services.sweep_folder import (
    MAX_FOLDER_BYTES,
    FolderTooLarge,
    SweepFolder,
    is_tracked,
    ledger_folder,
)
from sweepd.engine.services.write_ledger import Author, WriteLedger, author_after_run, version_of
from sweepd.model.base.errors import Refused
from sweepd.model.base.patterns import FileState, file_state
from sweepd.model.base.templates import placeholders, render
from sweepd.model.base.values import Value, as_text
from sweepd.model.run.definition import Definition
from sweepd.model.sweep.keys import MAIN
from sweepd.model.sweep.mentions import Use, mentions

FOLDER_PART = "folder"
# What these hold is made up at each read.
_NO_FILES = ("/dev/", "/proc/", "/sys/")
_SMALL_FOLDER_BYTES = 4096


class ItemFiles:
    """For one stage of a run, or of a plan. It is safe to use from several threads."""

    def __init__(self, folder: SweepFolder, definition: Definition, *, is_remote: bool) -> None:
        self.folder, self._definition = folder, definition
        self._state_dir, self._run_folder = folder.state_dir, folder.run_folder
        stage = definition.file.stage
        self._name = "named" if stage == MAIN else f"named-{stage}"
        self._is_remote = is_remote
        self._lock = threading.RLock()
        sweep = definition.sweep
        if sweep.source:  # the commit stands for the checkout
            reads_folder = "SWEEPD_SWEEP_DIR" in (sweep.steps.setup or "")
        else:  # a remote item gets nothing from the folder, unless through a step
            reads_folder = not is_remote or bool(sweep.steps.build or sweep.steps.setup)
        self.keys_folder = bool(sweep.cache and not (sweep.inputs or sweep.needs) and reads_folder)

    def folder_digest(self) -> str:
        try:
            return self.folder.digest(self.apart_from_folder)
        except FolderTooLarge as error:
            raise Refused(
                f"{self._definition.file.path}: cache: {error}, which is too much to check for "
                "changes; list the files that items read in `inputs`, or have git ignore the rest"
            ) from None

    @functools.cached_property
    def apart_from_folder(self) -> frozenset[str]:
        """The files of axes, which count only for their own items, and redirections' targets."""
        definition, sweep = self._definition, self._definition.sweep
        sources = [*sweep.matrix.values(), *sweep.candidates.values()]
        tables = [source for source in sources if isinstance(source, dict)]
        names = [table[kind] for table in tables for kind in ("lines", "csv") if kind in table]
        names += [name for values in self._globbed.values() for name in values]
        names += [word for word, use in self.words.items() if use is not Use.NAMED]
        top = os.path.join(definition.folder, "")
        return frozenset(os.path.normpath(str(name).removeprefix(top)) for name in names)

    @functools.cached_property
    def _globbed(self) -> dict[str, list[str]]:
        """The values of each `glob` axis, if they are to be told from the rest of the folder."""
        definition, sweep = self._definition, self._definition.sweep
        sources = sweep.matrix | sweep.candidates
        found = {}
        for axis in definition.matrix + definition.candidates:
            source = sources[axis.key.partition(".")[2]]
            if isinstance(source, dict) and "glob" in source and axis.size and not axis.after:
                values = [str(value) for value in axis.columns[0]]
                if self.keys_folder and not self._is_remote and not values[0].startswith("s3://"):
                    found[axis.names[0]] = values
        return found

    @functools.cached_property
    def glob_names(self) -> list[str]:
        """The parameters whose values are inputs of their items."""
        return list(self._globbed)

    @functools.cached_property
    def words(self) -> dict[str, Use]:
        """Templates of the names that a local item's command may hold."""
        definition = self._definition
        if self._is_remote:
            return {}
        axes = definition.matrix + definition.candidates
        names = {"build", *definition.variables, *(name for axis in axes for name in axis.names)}
        names |= set(definition.sweep.tune.names) if definition.sweep.tune else set()
        return mentions(definition.sweep, names, definition.caller_env | definition.options.env)

    @functools.cached_property
    def _ledger(self) -> WriteLedger:
        ledger = WriteLedger(
            ledger_folder(self._state_dir, self._definition) / f"{self._name}.json"
        )
        if self._run_folder:
            ledger.begin(self._run_folder)
        return ledger

    @functools.cached_property
    def began_ns(self) -> int:
        """When the run made its first key, by the clock that dates files."""
        if not self._run_folder:
            return 0
        self._run_folder.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            (self._run_folder / "began").touch(exist_ok=False)
        return (self._run_folder / "began").stat().st_mtime_ns

    @functools.cached_property
    def _met(self) -> dict[str, tuple[str, Author]]:
        """The version and author of each named file, as this run first met it."""
        met = {}
        if self._run_folder:
            with contextlib.suppress(OSError, ValueError), self._journal().open() as lines:
                for path, version, author in map(json.loads, lines):
                    met[path] = version, Author(author)
        return met

    def _journal(self) -> Path:
        assert self._run_folder
        return self._run_folder / f"{self._name}.jsonl"

    def is_input(self, path: str, state: FileState, *, is_first_look: bool) -> bool:
        """A file that was not there when keys were made has been written by the run."""
        with self._lock:
            if path not in self._met:
                version, ledger = version_of(state), self._ledger
                author = ledger.author(path, version) if is_first_look else Author.RUN
                if author is Author.USER and ledger.was_output(path):
                    author = Author.UNKNOWN  # its item may well write it again
                self._met[path] = version, author
                if self._run_folder:
                    with self._journal().open("a") as journal:
                        journal.write(json.dumps([path, version, author]) + "\n")
            return self._met[path][1] is not Author.RUN

    def outputs(self) -> list[str]:
        """The files that were taken for outputs only because of when they changed."""
        top = os.path.join(self._definition.folder, "")
        names = {path.removeprefix(top) for path, met in self._met.items() if met[1] is Author.RUN}
        if self.keys_folder:
            names |= set(self.folder.outputs()) - self.apart_from_folder
        return sorted(names)

    def close(self) -> list[str]:
        """Note what the run wrote. Returns the folder's inputs that did not hold still."""
        records = {}
        for path, (version, author) in self._met.items():
            state = file_state(path)
            if state and not Path(path).is_relative_to(self._state_dir):
                records[path] = version_of(state), author
                if author is Author.UNKNOWN and version_of(state) != version:
                    writer = (
                        Author.USER if is_tracked(Path(path)) else author_after_run(path, author)
                    )
                    records[path] = version_of(state), writer
        if records:
            self._ledger.save(records, is_complete=False)
        if self.keys_folder:
            return self.folder.close(self.apart_from_folder)
        self.folder.close()
        return []


class NamedFiles:
    """One look at the files that items name. Make another to look again.

    The first look is the one from which an item's key is made.
    """

    def __init__(self, files: ItemFiles, *, is_first_look: bool) -> None:
        self._files, self._is_first_look = files, is_first_look
        self.began_ns = files.began_ns
        self._states: dict[tuple[Path, str], FileState | None] = {}
        self._entries = functools.cache(self._list)
        self._words = [(word, use, {*placeholders(word)}) for word, use in files.words.items()]
        self._bare: dict[Path, tuple[list[str], frozenset[str] | None]] = {}
        self._fixed: dict[Path, list[tuple[str, Use, set[str]]]] = {}
        self.usual_inputs: dict[object, tuple[str, ...]] = {}
        """What usual items read, such as the command's script, by all else that is in their key."""

    def is_usual(self, params: Mapping[str, Value], folder: Path) -> bool:
        """Whether the words that vary are bare parameters, and name no file for this item."""
        if folder not in self._bare:
            words = [(word, use, used) for word, use, used in self._possible(folder) if used]
            names = [name for word, _, used in words for name in used if word == _whole(name)]
            are_bare = len(names) == len(words) and all(name in params for name in names)
            self._bare[folder] = (names, self._entries(folder) if are_bare else None)
        names, entries = self._bare[folder]
        if entries is None:
            return False
        for name in names:
            text = as_text(params.get(name, ""))
            if text in entries or "/" in text:
                return False
        return True

    def _possible(self, folder: Path) -> list[tuple[str, Use, set[str]]]:
        """The words, less those that are the same for every item and name no file."""
        if folder not in self._fixed:
            self._fixed[folder] = [
                (word, use, used)
                for word, use, used in self._words
                if used or self.state(folder, word)
            ]
        return self._fixed[folder]

    def existing(
        self, values: Mapping[str, str], folder: Path
    ) -> Iterator[tuple[str, Use, set[str]]]:
        """The names that are files, each with its use and the placeholders it is made from."""
        for word, use, used in self._possible(folder):
            for name in _filled(word, values) if used else (word,):
                if self.state(folder, name):
                    yield os.path.normpath(name), use, used

    def inputs(
        self, values: Mapping[str, str], folder: Path, listed: Callable[[], list[str]]
    ) -> list[str]:
        """The named files that an item reads, less those that are `listed` in its key already."""
        if not (found := list(self.existing(values, folder))):
            return []
        others = {name for name, use, _ in found if use is not Use.NAMED}
        others.update(map(os.path.normpath, listed()))
        return sorted(
            name for name in {name for name, _, _ in found} - others if self._is_input(folder, name)
        )

    def _is_input(self, folder: Path, name: str) -> bool:
        state, path = self.state(folder, name), os.path.join(folder, name)
        return bool(state and self._files.is_input(path, state, is_first_look=self._is_first_look))

    def state(self, folder: Path, name: str) -> FileState | None:
        """None unless it is a regular file."""
        # Most words are no files, and one listing says so for a whole chunk of items.
        entries = None if "/" in name else self._entries(folder)
        if entries is not None and name not in entries:
            return None
        if (folder, name) not in self._states:
            state = None if name.startswith(_NO_FILES) else file_state(os.path.join(folder, name))
            self._states[folder, name] = state if state and stat.S_ISREG(state.mode) else None
        return self._states[folder, name]

    def _list(self, folder: Path) -> frozenset[str] | None:
        """A later look is for a few items, so it does not list a large folder."""
        state = file_state(str(folder))
        is_small = state and state.size <= _SMALL_FOLDER_BYTES
        return entries_of(folder) if self._is_first_look or is_small else None

    def content(self, folder: Path, name: str) -> str:
        """A huge file, such as a disk image, is known by its size and times."""
        state = self.state(folder, name)
        assert state
        if state.size > MAX_FOLDER_BYTES:
            return version_of(state)
        return content_mark(os.path.join(folder, name), state)


def _whole(name: str) -> str:
    return f"${{{{ {name} }}}}"


def _filled(word: str, values: Mapping[str, str]) -> list[str]:
    if (whole := values.get(word.removeprefix("${{ ").removesuffix(" }}"))) is not None:
        return [whole]
    try:
        return render([word], values)
    except Refused:
        return []
