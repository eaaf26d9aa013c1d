"""Finds a project's benchmark suite, and writes the sweep that runs it. It needs no daemon."""

from pathlib import Path
from typing import NamedTuple

from sweepd.analysis.phrases import some
from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.base.errors import NotFound, Refused
from sweepd.model.base.files import toml_text
from sweepd.model.base.projects import PROJECT_FILE


class FoundSuite(NamedTuple):
    harness: str
    paths: list[str]

    def __str__(self) -> str:
        return f"{self.harness} benchmarks in {some(self.paths, 3)}"

    @property
    def sweep_text(self) -> str:
        return f'source.git = "."\n\n[suite]\n{toml_text(self._asdict(), PROJECT_FILE)}'


def find_suite(top: Path, harness: str | None = None) -> FoundSuite:
    """Returns a repository's only suite, or that of one harness. Several are refused."""
    plugins = installed_plugins()
    harnesses = [plugins.harnesses.get(harness)] if harness else plugins.harnesses.items.values()
    found = [FoundSuite(each.name, paths) for each in harnesses if (paths := each.find(top))]
    if len(found) > 1:
        choices = "".join(f"\n  sweepd init {each.harness}    # {each}" for each in found)
        raise Refused(f"{top} has {len(found)} benchmark suites; choose one with{choices}")
    if not found:
        looked_for = ", ".join(each.name for each in harnesses)
        broken = (
            f"\nthe plugin {name} did not load: {why}" for name, why in plugins.broken.items()
        )
        raise NotFound(
            f"found no benchmark suite in {top} (looked for: {looked_for}). Write {PROJECT_FILE} "
            'there, with source.git = "." and either `harness` and `paths` under [suite], or a '
            f"`command` to time{''.join(broken)}"
        )
    return found[0]
