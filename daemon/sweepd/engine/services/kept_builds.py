"""The folders of kept builds. Calls here block.

A build stays where it was made, so the paths that are baked into it keep working. Each run works
in a copy. What a run still writes to the original, through such a path, is found before the next
run takes its copy.
"""

import json
import os
import secrets
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path

from sweepd.engine.services.folders import remove_tree
from sweepd.model.base.errors import TryLater

# Merely using a build writes to these.
_UNWATCHED = (".git", "__pycache__")


def root(state_dir: Path) -> Path:
    return state_dir / "builds"


def new_name(key: str) -> str:
    """All have one length, since the length of a path can change a program's speed."""
    return f"{key[:12]}-{secrets.token_hex(4)}"


class KeptBuild:
    def __init__(self, state_dir: Path, name: str) -> None:
        self._folder = root(state_dir) / name
        self.checkout, self.built = self._folder / "src", self._folder / "built"
        self._manifest = self._folder / "manifest.json"

    def clear(self) -> None:
        remove_tree(self._folder)
        self._folder.parent.mkdir(mode=0o700, exist_ok=True)
        self.built.mkdir(parents=True)

    def seal(self) -> int:
        """Note how every file stands, and get them all onto the disk. Returns their size."""
        self.built.mkdir(exist_ok=True)
        self._manifest.write_text(json.dumps(dict(self._entries())))
        _run("sync", "--file-system", self._folder)
        return int(_run("du", "--summarize", "--block-size=1", self._folder).split()[0])

    def restore(self, *, may_remove: bool) -> bool:
        """Remove what was added since it was sealed. False if that cannot make it as it was."""
        changed, added = self.writes()
        if changed:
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

    def copy(self, checkout: Path | None, built: Path) -> None:
        for source, target in ((self.checkout, checkout), (self.built, built)):
            if target:
                remove_tree(target)
                target.parent.mkdir(parents=True, exist_ok=True)
                _run("cp", "--archive", "--reflink=auto", "--no-target-directory", source, target)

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
