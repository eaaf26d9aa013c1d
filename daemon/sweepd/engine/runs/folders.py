"""Where a run's items and steps work."""

import contextlib
import functools
import os
from collections.abc import Iterable
from pathlib import Path

from sweepd.engine.services.kept_builds import KeptBuild
from sweepd.model.run.definition import Definition, Variant
from sweepd.model.sweep.cache_key import fingerprint
from sweepd.plugin._executor import CHECKOUTS_FOLDER

BUILT_AS_INPUT = ".sweepd-built"
"""The name under which `$SWEEPD_BUILT` travels to a remote backend, among the inputs."""
IN_AS_INPUT = ".sweepd-in"
"""The same for the folders that are `$SWEEPD_IN` to some item."""
CACHES = "caches"


def run_folder(state_dir: Path, label: str) -> Path:
    return state_dir / "work" / ".runs" / label


def sweep_cache(state_dir: Path, definition: Definition) -> Path:
    """The `$SWEEPD_CACHE` that a sweep's builds share. Two sweeps can have one name."""
    return state_dir / CACHES / fingerprint([definition.file.name, definition.folder])[:12]


class RunFolders:
    """Variants are those of the build step. Within a run, their paths have one length."""

    def __init__(
        self,
        definition: Definition,
        root: Path,
        workdir: Path | None = None,
        cache: Path | None = None,
    ) -> None:
        """For a look at a run that is not going to happen, `workdir` serves every variant.

        `cache` is the sweep's, for a run that is trusted with it.
        """
        self._cache = cache
        self.root = root
        self.has_services = bool(definition.sweep.services)
        self._shared = workdir or (None if definition.has_own_folders else definition.folder)
        self._own = functools.lru_cache(maxsize=1024)(self._name_folder)

    def _name_folder(self, variant: Variant) -> Path:
        return self.root / fingerprint(variant if variant.values else variant.build)[:12]

    def workdir(self, variant: Variant) -> Path:
        return self._shared or self._own(variant)

    def built(self, variant: Variant) -> Path:
        return self._own(variant).with_suffix(".built")

    def cache(self, variant: Variant) -> Path:
        """`$SWEEPD_CACHE`. Untrusted code gets a new one, or it could spoil another build."""
        return self._cache or self._own(variant).with_suffix(".cache")

    def make_cache(self, variant: Variant) -> Path:
        (cache := self.cache(variant)).mkdir(parents=True, exist_ok=True)
        cache.touch()  # a cache that goes unused is removed
        return cache

    @property
    def handed(self) -> Path:
        """The parent of every `$SWEEPD_IN`."""
        return self.root / "in"

    def note_build(self, variant: Variant, name: str) -> None:
        self._own(variant).with_suffix(".kept").write_text(name)

    def kept_name(self, variant: Variant) -> str:
        """The name of the kept build that the run has a copy of, or "" if it has none."""
        return self._note(variant, ".kept")

    def placed_at(self, variant: Variant) -> int:
        """When the run got its copy of the kept build, in nanoseconds."""
        return self._own(variant).with_suffix(".kept").stat().st_mtime_ns

    def kept_build(self, variant: Variant) -> KeptBuild | None:
        name = self.kept_name(variant)
        return KeptBuild(self.root.parents[2], name) if name else None  # see `run_folder`

    def note_setup(self, variant: Variant, attempt: str) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        self._own(variant).with_suffix(".set-up").write_text(attempt)

    def latest_setup(self, variant: Variant) -> str:
        """Names the last setup that began in this build's folder, if any did."""
        return self._note(variant, ".set-up")

    def _note(self, variant: Variant, suffix: str) -> str:
        try:
            return self._own(variant).with_suffix(suffix).read_text()
        except FileNotFoundError:
            return ""

    def staging(self, variant: Variant, names: Iterable[str]) -> Path:
        """A folder in which these files of the workdir lie beside what the run made, as links.

        An executor finds every input below one folder, and the workdir may be the user's own.
        """
        folder, workdir = self._own(variant).with_suffix(".staged"), self.workdir(variant)
        folder.mkdir(parents=True, exist_ok=True)
        targets = {top: workdir / top for top in {name.partition("/")[0] for name in names}}
        targets |= {BUILT_AS_INPUT: self.built(variant), IN_AS_INPUT: self.handed}
        targets[CHECKOUTS_FOLDER] = self.root / CHECKOUTS_FOLDER
        for name, target in targets.items():
            with contextlib.suppress(FileExistsError):
                os.symlink(target, folder / name)
        return folder
