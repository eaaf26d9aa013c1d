"""The files of a local repository as they are on disk, as a commit that only the mirror has.

Git works on a copy of the index and writes its objects elsewhere, so the repository is unchanged.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from sweepd.engine.services.source.checkout import GITLINK, gitlinks
from sweepd.engine.services.source.git import Git, Remote
from sweepd.engine.services.source.mirror import Mirror
from sweepd.model.base.errors import Refused


def edited_files(git: Git) -> list[str]:
    """The tracked ones that differ from HEAD."""
    changes = git.entries("status", "--porcelain", "--no-renames", "--untracked-files=no")
    return [change[3:] for change in changes]


def snapshot(mirror: Mirror, folder: Path, *, is_submodule: bool = False) -> str:
    """The same files on the same HEAD give the same commit. A clean submodule gives its HEAD."""
    own = Git(folder)
    head = own.ask("rev-parse", "--verify", "HEAD")
    if not (head and mirror.obtain(Remote(str(folder)), head)):
        raise Refused(f"source: cannot read HEAD in {folder}; make a first commit there")
    with tempfile.TemporaryDirectory(dir=mirror.path) as scratch:
        git = _writing_to(Path(scratch), own).with_config({"lfs.storage": str(mirror.path / "lfs")})
        _trust_no_flags(git)
        git("add", "--all", "--verbose")
        for path in gitlinks(git):
            if os.path.exists(folder / path / ".git"):
                commit = snapshot(mirror.of_submodule(path), folder / path, is_submodule=True)
                git("update-index", "--cacheinfo", f"{GITLINK},{commit},{path}")
        tree = git("write-tree")
        if is_submodule and tree == git("rev-parse", f"{head}^{{tree}}"):
            return head
        commit = _commit(git, tree, head)
        pack = str(mirror.path / "objects/pack/pack")
        git("pack-objects", "--revs", "--progress", pack, stdin=f"{commit}\n^{head}\n")
    return commit


def _writing_to(scratch: Path, git: Git) -> Git:
    index, objects = (
        git.folder / git("rev-parse", "--git-path", name) for name in ("index", "objects")
    )
    with contextlib.suppress(FileNotFoundError):
        shutil.copy2(index, scratch / "index")  # by its time, git knows which entries to doubt
    (scratch / "objects/info").mkdir(parents=True)
    (scratch / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
    return git.with_config({"core.splitIndex": "false", "core.safecrlf": "false"}).with_env(
        GIT_INDEX_FILE=str(scratch / "index"), GIT_OBJECT_DIRECTORY=str(scratch / "objects")
    )


def _trust_no_flags(git: Git) -> None:
    """`add` passes over the edits of a file that is marked as unchanged, or as not checked out."""
    marked = [entry[2:] for entry in git.entries("ls-files", "-v") if entry[0] in "hSs"]
    if paths := "".join(f"{path}\0" for path in marked if os.path.lexists(git.folder / path)):
        for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
            git("update-index", flag, "-z", "--stdin", stdin=paths)


def _commit(git: Git, tree: str, parent: str) -> str:
    """It takes its parent's date, since the present time would give it a new id."""
    time = git("rev-list", "--no-walk", "--timestamp", parent).split()[0]
    who = f"sweepd <> {time} +0000"
    text = f"tree {tree}\nparent {parent}\nauthor {who}\ncommitter {who}\n\n"
    subject = f"The files on disk, on top of {parent[:12]}\n"
    return git("hash-object", "-t", "commit", "-w", "--stdin", stdin=text + subject)
