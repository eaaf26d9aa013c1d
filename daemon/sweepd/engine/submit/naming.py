"""Keeps unrelated sweeps from sharing a name, and with it a cache and a history. Calls block."""

import contextlib
import dataclasses
import filecmp
import itertools
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from sweepd.engine.loop import Engine
from sweepd.engine.services.source.git import Remote, is_address
from sweepd.model.base.errors import Refused
from sweepd.model.base.masking import hide_logins
from sweepd.model.base.projects import PROJECT_FILE, repository_top
from sweepd.model.run.definition import Definition
from sweepd.model.sweep.cache_key import fingerprint
from sweepd.model.sweep.file import SweepFile
from sweepd.store import history, runs, sweep_names
from sweepd.store.database import Database
from sweepd.store.sweep_names import Holder

MAX_FILES_OF_A_COPY, MAX_BYTES_OF_A_COPY = 1000, 64 * 2**20
MAX_NAME = 100
_choosing = threading.Lock()


def named(
    engine: Engine,
    definition: Definition,
    watched: Mapping[str, SweepFile],
    *,
    claims: bool,
    after_folder: bool,
) -> Definition:
    """Returns the definition under the name that its file goes by, which `claims` also stores."""
    if definition.traits.is_one_off:  # it leaves no history, and its cache is its folder's
        return definition
    file, db = definition.file, engine.services.reader()
    wanted = _wanted_name(db, file, watched, after_folder)
    definition, rival = definition.named(wanted), watched.get(wanted)
    is_watched = _is_same_file(rival, file)
    with _choosing:
        stored = sweep_names.holders(db, wanted)
        before = next((each for each in stored if each.place == _place(file)), None)
        if is_watched or (file.sweep.name and not rival):
            if claims and not (before and before.name == wanted):
                _claim(engine, _holder(file, wanted, ""), stored)
            return definition
        me = _holder(file, wanted, (before and before.repository) or _repository(file))
        known = stored
        if not rival and all(each.name != wanted for each in stored):
            known = [*stored, *itertools.islice(_earlier_holders(db, wanted), 1)]
        owner = rival.path if rival else next((h.place for h in known if h.name == wanted), "")
        others = [each for each in known if not (rival and each.name == wanted)]
        if same := next(_same_sweeps(me, file, others), None):
            me = me._replace(name=same.name)
        elif owner:
            me = me._replace(name=_free_name(db, file, wanted, watched))
        if claims and me != before:
            _claim(engine, me, stored)
    if me.name == wanted:
        return definition
    notice = f"this sweep's runs, cache and history go by {me.name!r}, since {wanted!r} "
    if rival:
        notice += f"is the watched sweep {owner}; `sweepd run {wanted}` runs that one"
    elif owner:
        notice += f'is {owner}; give it a `name` of its own, or name = "{wanted}" if they are one'
    else:
        notice += "was taken when it first ran; give it a `name` of its own"
    return dataclasses.replace(definition.named(me.name), notices=[notice, *definition.notices])


def _wanted_name(
    db: Database, file: SweepFile, watched: Mapping[str, SweepFile], after_folder: bool
) -> str:
    """Returns the name that a file asks for. A project's `sweepd.toml` may ask for its folder's.

    That file keeps the name under which it first ran, whether or not a command names it.
    """
    path, own = Path(file.path), file.own_name
    is_projects = path.name == PROJECT_FILE and path.is_absolute() and file.sweep.name is None
    if not is_projects or _is_same_file(watched.get(own), file):
        return own
    project = "".join(filter(str.isprintable, _project_folder(path.parent).name))
    project = project.removesuffix(".git").lstrip(".")[:MAX_NAME] or own
    for name in (project, own):
        if any(each.place == _place(file) for each in sweep_names.holders(db, name)):
            return name
    if any(each.place == _place(file) for each in _earlier_holders(db, own)):
        return own
    return project if after_folder or file.sweep.suite else own


def _project_folder(folder: Path) -> Path:
    """Returns a folder itself or, for the top of a git worktree, that of its repository."""
    git = Remote(str(folder)).worktree
    if git and (git.folder / ".git" / "HEAD").exists():
        return git.folder
    if not (git and (shared := git.ask("rev-parse", "--git-common-dir"))):
        return folder.resolve()
    data = (git.folder / shared).resolve()
    return data.parent if data.name.startswith(".") else data


def _is_same_file(one: SweepFile | None, other: SweepFile) -> bool:
    return bool(one and _place(one, follow=True) == _place(other, follow=True))


def _claim(engine: Engine, me: Holder, stored: list[Holder]) -> None:
    """Stores a file's claim to a name.

    Claims of files that have gone are dropped, since another file may come to lie in their place.
    """
    gone = [each for each in stored if each.name == me.name and _is_gone(each)]
    engine.call(lambda: sweep_names.save(engine.db, me, gone))


def _same_sweeps(me: Holder, file: SweepFile, others: list[Holder]) -> Iterator[Holder]:
    """Yields the holders that are this file in place, cloned, moved or copied, the surest first."""
    yield from (each for each in others if each.place == me.place)
    yield from (each for each in others if me.repository and each.repository == me.repository)
    needs_no_folder = bool(_fixed_source(file))
    yield from (h for h in others if h.work == me.work and (needs_no_folder or _is_gone(h)))
    # A command that lists no inputs may depend on where it runs, or on anything around that.
    if file.sweep.inputs and me.witness:
        alike = (each for each in others if each.work == me.work and each.witness)
        yield from (each for each in alike if _is_copy(Path(me.place), Path(each.place)))


def _is_copy(one: Path, other: Path) -> bool:
    """Tells whether the folders of these two sweep files hold the same other files."""
    with contextlib.suppress(OSError):
        if (sizes := _sizes_beside(one)) and sizes == _sizes_beside(other):
            pairs = ((one.parent / name, other.parent / name) for name in sizes)
            return all(filecmp.cmp(*pair, shallow=False) for pair in pairs)
    return False


def _sizes_beside(sweep: Path) -> dict[Path, int]:
    """Returns the size of each file beside a sweep, or nothing if they are too large to compare."""
    sizes = {}
    for seen, path in enumerate(sweep.parent.rglob("*")):
        if seen >= MAX_FILES_OF_A_COPY:
            return {}
        if path != sweep and path.is_file():
            sizes[path.relative_to(sweep.parent)] = path.stat().st_size
    return sizes if sum(sizes.values()) <= MAX_BYTES_OF_A_COPY else {}


def _is_gone(holder: Holder) -> bool:
    return bool(holder.witness) and not os.path.exists(holder.witness)


def _earlier_holders(db: Database, name: str) -> Iterator[Holder]:
    """Yields files that ran under the name unclaimed, by a trigger or in an earlier release."""
    for row in [*runs.newest(db, 20, sweep=name), None]:
        with contextlib.suppress(Refused):
            found = runs.definition(db, row["id"]) if row else history.definition(db, name)
            if found and not found.traits.is_one_off:
                yield _holder(found.file, name, _repository(found.file))


def _holder(file: SweepFile, name: str, repository: str) -> Holder:
    place, sweep = _place(file), file.sweep
    witness = place if os.path.isabs(file.path) else ""
    if witness and not os.path.exists(witness):  # keys that a program sent, from this folder
        witness = os.path.dirname(witness)
    program = sweep.suite.model_dump() if sweep.suite else sweep.command
    work = fingerprint([program, sweep.script, file.settings, _fixed_source(file)])
    return Holder(name, place, name, witness, repository, work)


def _place(file: SweepFile, *, follow: bool = False) -> str:
    """Says where a sweep file is. Links to one file differ, as items start in a link's folder."""
    if not os.path.isabs(file.path):
        source = f" for {source}" if (source := _fixed_source(file)) else ""
        return f"a {file.path} that was sent from another host{source}"
    folder, name = os.path.split(file.path)
    return os.path.realpath(file.path) if follow else os.path.join(os.path.realpath(folder), name)


def _fixed_source(file: SweepFile) -> str:
    """Returns a sweep's repository, if its address means the same from every folder."""
    url = file.sweep.source.git if file.sweep.source else ""
    return hide_logins(url) if is_address(url) or os.path.isabs(url) else ""


def _repository(file: SweepFile) -> str:
    """Says where a file is in its repository, in words that all its clones and worktrees share."""
    path = Path(_place(file))
    if not (path.is_absolute() and (top := repository_top(path.parent))):
        return ""
    origin = Remote(str(top)).upstream
    return f"{origin.url if origin else _project_folder(top)} {path.relative_to(top)}"


def _free_name(db: Database, file: SweepFile, wanted: str, watched: Mapping[str, SweepFile]) -> str:
    # A project is already named after its folder, so the one above tells two of them apart.
    place = Path(_place(file)) if wanted == file.own_name else Path(_place(file)).parent
    folder = place.parent.name if os.path.isabs(file.path) else "sent"
    stem = f"{wanted[:60]}@{''.join(filter(str.isprintable, folder))[:30]}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not (name in watched or sweep_names.is_taken(db, name)))
