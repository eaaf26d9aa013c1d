"""The folders of kept builds. Calls here block.

A build stays where it was made, so the paths that are baked into it keep working. Each run works
in a copy. What a run still writes to the original, through such a path, is found before the next
run takes its copy.
"""

import json
import os
import secrets
import shutil
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path

from sweepd.engine.services.archives import write_index
from sweepd.engine.services.folder_copies import Listing, listing, put, version_at, written_since
from sweepd.engine.services.folders import copy_folders, remove_tree
from sweepd.engine.services.write_ledger import read_json, write_json
from sweepd.model.base.errors import Refused, TryLater

# Merely using a build writes to these.
_UNWATCHED = (".git", "__pycache__")
_NO_FILES: Listing = {}
_GZIP = b"\x1f\x8b"


def root(state_dir: Path) -> Path:
    return state_dir / "builds"


def new_name(key: str) -> str:
    """All have one length, since the length of a path can change a program's speed."""
    return f"{key[:12]}-{secrets.token_hex(4)}"


class KeptBuild:
    def __init__(self, state_dir: Path, name: str) -> None:
        self._folder = root(state_dir) / name
        self.checkout, self.built = self._folder / "src", self._folder / "built"
        self.archives = self._folder / "archives"
        """For a build that was made on an executor: all of it, as it is sent to other machines."""
        self._manifest = self._folder / "manifest.json"
        self._spoilt = self._folder / "spoilt.json"
        self._before, self._written = self._folder / "before.json", self._folder / "written.json"
        self._state_dir = state_dir

    def clear(self) -> None:
        remove_tree(self._folder)
        self._folder.parent.mkdir(mode=0o700, exist_ok=True)
        self.built.mkdir(parents=True)

    def take_archive(self, archive: Path, making: str) -> None:
        """Stores what an executor has built, and unpacks it for the daemon to read."""
        self.clear()
        self.archives.mkdir()
        with archive.open("rb") as file:
            stored = self.archives / ("build.tar.gz" if file.read(2) == _GZIP else "build.tar")
        try:
            stored.hardlink_to(archive)
        except OSError:
            shutil.copyfile(archive, stored)
        write_index(self.archives)
        (self.archives / "making").write_text(making)
        # GNU tar writes nothing outside the folder, whatever names and links the archive holds.
        flags = ["--no-same-owner", "--no-same-permissions", "--warning=no-timestamp"]
        _run("tar", "-C", self._folder, *flags, "-xf", stored, "src", "built")
        if self.checkout.is_symlink() or self.built.is_symlink():
            raise Refused("the build replaced its checkout or $SWEEPD_BUILT by a link")

    @property
    def making(self) -> str:
        """Names the attempt that made it on an executor. It is empty for any other build."""
        try:
            return (self.archives / "making").read_text()
        except FileNotFoundError:
            return ""

    def note_start(self, folder: Path) -> None:
        """For a build with no `[source]`: note how the files stand where it is about to run."""
        write_json(self._before, listing(folder, self._state_dir))

    def note_end(self, folder: Path) -> None:
        written = written_since(read_json(self._before, _NO_FILES), folder, self._state_dir)
        write_json(self._written, written)

    def is_overwritten(self, folder: Path) -> bool:
        """For one that ran in the sweep's folder: a file that it left there has changed since."""
        written = read_json(self._written, _NO_FILES)
        return any(version_at(folder / name) != version for name, version in written.items())

    def repeat_writes(self, target: Path) -> None:
        """For one that ran in a copy of the sweep's folder: make its changes in a new copy."""
        for name in read_json(self._before, _NO_FILES):
            now = version_at(self.checkout / name)
            if now is None or stat.S_ISDIR(now[0]):
                remove_tree(target / name)
        for top, folders, _ in os.walk(self.checkout):
            folders[:] = [name for name in folders if name not in _UNWATCHED]
            (target / Path(top).relative_to(self.checkout)).mkdir(exist_ok=True)
        for name in read_json(self._written, _NO_FILES):
            if (target / name).is_dir():
                remove_tree(target / name)
            put(self.checkout / name, target / name)

    def note_spoilt(self, names: list[str]) -> None:
        """These files were written while several runs were using it."""
        write_json(self._spoilt, names)

    def spoilt_by(self) -> list[str]:
        return read_json(self._spoilt, list[str]())

    def seal(self) -> int:
        """Note how every file stands, and get them all onto the disk. Returns their size."""
        self.built.mkdir(exist_ok=True)
        self._manifest.write_text(json.dumps(dict(self._entries())))
        _run("sync", "--file-system", self._folder)
        return int(_run("du", "--summarize", "--block-size=1", self._folder).split()[0])

    def restore(self, *, may_remove: bool) -> bool:
        """Remove what was added since it was sealed. False if that cannot make it as it was."""
        changed, added = self.writes()
        if changed or self.spoilt_by():
            return False
        for name in added if may_remove else ():
            remove_tree(self._folder / name)
        return not any(os.path.lexists(self._folder / name) for name in added)

    def writes(self) -> tuple[list[str], list[str]]:
        """What was changed or removed since it was sealed, and what was added."""
        try:
            sealed = json.loads(self._manifest.read_text())
            now = dict(self._entries())
        except (OSError, ValueError):
            return [self._manifest.name], []
        changed = [name for name, facts in sealed.items() if now.get(name) != facts]
        return changed, sorted(now.keys() - sealed.keys())

    def copy(self, checkout: Path | None, built: Path, min_free: int) -> None:
        targets = {self.built: built} | ({self.checkout: checkout} if checkout else {})
        copy_folders(targets, min_free)

    def link(self, checkout: Path, built: Path) -> None:
        """Stands in for `copy`, for a run that only reads these folders."""
        for target, original in ((checkout, self.checkout), (built, self.built)):
            remove_tree(target)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(original)

    def _entries(self) -> Iterator[tuple[str, list[int]]]:
        todo = [part.name for part in (self.checkout, self.built) if part.exists()]
        while todo:
            with os.scandir(self._folder / (folder := todo.pop())) as entries:
                for entry in entries:
                    if entry.name in _UNWATCHED:
                        continue
                    name, it = f"{folder}/{entry.name}", entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(it.st_mode):
                        todo.append(name)
                        yield name, [it.st_mode]
                    else:
                        yield name, [it.st_mode, it.st_ino, it.st_size, it.st_mtime_ns]


def _run(*argv: str | Path) -> str:
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise TryLater(done.stderr.strip()[-500:])
    return done.stdout
