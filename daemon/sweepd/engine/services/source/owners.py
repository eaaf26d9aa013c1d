"""Decides which other users' repositories git may open.

A repository's config and hooks can run code, so git refuses one of another owner. Whoever may use
the daemon's socket can already run code as its user, so their repositories are declared safe.
"""

import os
from pathlib import Path

from sweepd.engine.services.socket_users import may_write

_sockets: list[Path] = []


def trust_users_of(socket_file: Path) -> None:
    """Names the daemon's socket, whose permissions say who is trusted."""
    _sockets[:] = [socket_file]


def safe_directories(folder: Path) -> list[Path]:
    """Returns the values of `safe.directory` that git needs in a folder, if it may have them."""
    folders, owners = _repository_at(folder)
    return folders if owners and all(map(_is_trusted, owners)) else []


def ownership_fault(folder: Path) -> str | None:
    """Says what to do about a repository whose owner is not trusted, or returns None."""
    folders, owners = _repository_at(folder)
    if (user := next((each for each in owners if not _is_trusted(each)), None)) is None:
        return None
    return (
        f"cannot read {folders[0]}: it belongs to uid {user}, who may not use this daemon, and "
        "its config could run code; use a clone of your own, or add its owner to the daemon's group"
    )


def _is_trusted(user: int) -> bool:
    try:
        return user == 0 or any(may_write(user, each.stat()) for each in _sockets)
    except OSError:
        return False


def _repository_at(folder: Path) -> tuple[list[Path], set[int]]:
    """Returns the folders of the repository that holds a folder, and the other users who own it."""
    folder = Path(os.path.realpath(folder))
    for top in (folder, *folder.parents):
        marker = top / ".git"
        try:
            if marker.is_file():  # a submodule, or a linked working tree
                link = os.fsdecode(marker.read_bytes()).removeprefix("gitdir: ").rstrip("\r\n")
                git_dir = top / link
            elif os.path.lexists(marker):
                git_dir = marker
            elif (top / "HEAD").is_file() and (top / "objects").is_dir():
                git_dir = marker = top
            else:
                continue
            git_dir = Path(os.path.realpath(git_dir))
            # HEAD counts too, since anyone can make a shared folder such as /tmp a repository.
            owners = {each.lstat().st_uid for each in (top, marker, git_dir, git_dir / "HEAD")}
        except (OSError, ValueError):
            break
        return [top, marker, git_dir], owners - {os.geteuid()}
    return [], set()
