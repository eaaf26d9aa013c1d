"""A project is a git repository. Its own sweep is the file `sweepd.toml` at its top."""

import os
from pathlib import Path

PROJECT_FILE = "sweepd.toml"


def repository_top(folder: Path) -> Path | None:
    """Returns the top of the repository, or of the git worktree, that a folder lies in."""
    return next((top for top in (folder, *folder.parents) if os.path.exists(top / ".git")), None)


def project_file() -> Path:
    """Returns where the current folder's project has its sweep, or would have it."""
    return (repository_top(Path.cwd()) or Path.cwd()) / PROJECT_FILE
