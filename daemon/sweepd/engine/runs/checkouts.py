"""Makes the archives from which a remote task gets its build's checkout. Calls here block.

They travel as inputs, and the launcher unpacks them as `src` and `built`. A build that was made on
the executor came back as one archive, and goes out again as it came.
"""

import contextlib
import fnmatch
import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path

from sweepd.engine.runs.folders import RunFolders
from sweepd.engine.services import archives
from sweepd.engine.services.folders import remove_tree
from sweepd.engine.services.source.checkout import checked_out_at, make_portable
from sweepd.model.base.errors import Refused
from sweepd.model.run.definition import Definition, Variant
from sweepd.model.sweep.cache_key import fingerprint
from sweepd.plugin import Input
from sweepd.plugin._executor import Checkout

Sent = tuple[Checkout, list[Input]]
_EDITION = "_"
"""A checkout with this in its name replaces those whose names agree up to it, on hosts too."""


class Checkouts:
    """For one stage of a run. Its inputs are below the run's folder."""

    def __init__(self, definition: Definition, folders: RunFolders) -> None:
        self._definition, self._folders = definition, folders
        self._sent: dict[str, Sent] = {}
        self._known: set[tuple[str, str, str]] = set()
        """The inputs that a checkout is known to hold: its name, and their names and digests."""

    def of(self, built: Variant) -> Sent:
        folders = self._folders
        kept = folders.kept_build(built)
        making = kept.making if kept else ""
        name = folders.kept_name(built) if making else self._name_of(built)
        if name not in self._sent:
            checkout = Checkout(name, folders.root.name, making)
            target = folders.root / checkout.folder
            if kept and making:
                target.parent.mkdir(exist_ok=True)
                with contextlib.suppress(FileExistsError):
                    target.symlink_to(kept.archives)
            elif not target.exists():
                for earlier in target.parent.glob(f"{name.partition(_EDITION)[0]}{_EDITION}*"):
                    if earlier != target:
                        remove_tree(earlier)
                self._pack(built, target)
            self._sent[name] = checkout, archives.as_inputs(target, checkout.folder)
        return self._sent[name]

    def _name_of(self, built: Variant) -> str:
        """A setup on the daemon's host may write in the checkout, so it is sent after each."""
        folders = self._folders
        parts, setup = [built, folders.kept_name(built)], folders.latest_setup(built)
        if not setup or folders.has_services:  # a server may live on in an earlier one
            return fingerprint([*parts, setup])[:12]
        return f"{fingerprint(parts)[:12]}{_EDITION}{fingerprint(setup)[:8]}"

    def refuse_later_writes(self, checkout: Checkout, inputs: list[Input], built: Variant) -> None:
        """An input that was written after the archives were made is not in them as it is now."""
        folders = self._folders
        unknown = {(checkout.name, x.name, x.digest) for x in inputs if not x.uri} - self._known
        if not unknown:
            return
        sent_at = min(x.stat().st_mtime_ns for x in (folders.root / checkout.folder).iterdir())
        if checkout.making:
            sent_at = folders.placed_at(built)
        for _, name, _ in sorted(unknown):
            facts = (folders.workdir(built) / name).stat()
            if min(facts.st_mtime_ns, facts.st_ctime_ns) > sent_at:
                raise Refused(
                    f"inputs: {name} was written after the checkout went to the executor; hand "
                    "it on with `outputs` and `needs`, or set source.send = false"
                )
        self._known |= unknown

    def _pack(self, variant: Variant, target: Path) -> None:
        workdir, built = self._folders.workdir(variant), self._folders.built(variant)
        built.mkdir(exist_ok=True)
        relinks = [(workdir, "src"), (built, "built")]
        if kept := self._folders.kept_build(variant):
            relinks += [(kept.checkout, "src"), (kept.built, "built")]
        sources = archives.members(
            workdir,
            "src",
            sources_until=checked_out_at(workdir),
            relinks=relinks,
            follows=self._is_input,
        )
        made = archives.members(built, "built", relinks=relinks)
        archives.pack(target, itertools.chain(sources, made))

    def _is_input(self, name: str) -> bool:
        """Whether `inputs` may lead through this link, to files that the executor does not have."""
        definition, parts = self._definition, Path(name).parts[1:]
        patterns = (re.sub(r"\$\{\{.*?\}\}", "**", each) for each in definition.sweep.inputs)
        return not definition.is_sandboxed and any(_meet(parts, Path(x).parts) for x in patterns)


def _meet(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    for part, wanted in zip(parts, pattern, strict=False):
        if not fnmatch.fnmatchcase(part, wanted):
            return False
        if "**" in wanted:
            break
    return True


def pack_sources(fresh: Path, target: Path) -> None:
    """Packs and removes a fresh checkout, with as much of its repository as a build needs."""
    make_portable(fresh / "src")
    (fresh / "built").mkdir()
    parts = (
        archives.members(fresh / name, name, sources_until=math.inf, with_git=True)
        for name in ("src", "built")
    )
    archives.pack(target, itertools.chain(*parts))
    remove_tree(fresh)
