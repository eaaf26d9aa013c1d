"""Fetches a request's commits and defines the run that compares them. This is for a worker."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sweepd.engine.services.context import Services
from sweepd.engine.services.source import Repository
from sweepd.engine.submit import admit
from sweepd.model.base.errors import Refused, TryLater
from sweepd.model.base.patterns import covers
from sweepd.model.run.definition import Definition
from sweepd.model.run.options import Options
from sweepd.model.sweep.file import SweepFile
from sweepd.model.sweep.keys import RequestKeys
from sweepd.plugin import HostSecret, PullRequest, Shape

_NO_SANDBOX = (
    "a fork's code runs only in a sandbox; "
    "set the trigger's fork_executor to an executor with `sandbox = true`"
)


@dataclass(frozen=True)
class Preparer:
    """Prepares one trigger's requests. `Refused` is a fault of one, and `TryLater` of them all."""

    services: Services
    file: SweepFile
    keys: RequestKeys

    @cached_property
    def repository(self) -> Repository:
        assert self.file.sweep.source
        folder = Path(self.file.path).parent
        return Repository(self.file.sweep.source, folder, self.services.state_dir)

    def _fetch(self, *branches: str) -> None:
        try:
            self.repository.fetch(*branches)
        except Refused as error:
            raise TryLater(str(error)) from None

    @contextlib.contextmanager
    def _merge_base(self, request: PullRequest) -> Iterator[str]:
        repository, branch = self.repository, f"refs/heads/{request.base_branch}"
        self._fetch(branch)
        try:
            if not repository.find(request.head):  # some servers give only what a ref leads to
                with contextlib.suppress(Refused):
                    repository.resolve(request.ref)
            yield repository.merge_base(
                repository.resolve(branch), repository.resolve(request.head)
            )
        except Refused:
            self._fetch()  # git fails alike in an outage, which this tells apart
            raise

    def changes_paths(self, request: PullRequest) -> bool:
        with self._merge_base(request) as base:
            changed = self.repository.changed_files(base, request.head)
        return any(covers(pattern, name) for name in changed for pattern in self.keys.paths)

    def comparison(self, request: PullRequest, *, is_accepted: bool) -> Definition:
        """Define the run that measures a request. A fork's head must have been approved."""
        executor = self._sandbox() if request.is_fork else self.file.sweep.executor
        self._withhold_token(executor)
        is_trusted = self.keys.trust_branches and not request.is_fork
        if not (is_trusted or self.services.backend(executor).executor.is_sandboxed):
            self._check_host_view()
        with self._merge_base(request) as base:
            options = Options(
                mode="compare",
                base=base,
                build=request.head,
                executor=executor,
                # Once a slowdown is accepted, the status depends on the other metrics.
                stop_at_worse=not is_accepted,
            )
            definition = admit.prepare(
                self.services, self.file.text, self.file.path, options, is_trusted=is_trusted
            )
        if request.is_fork and definition.sees_host:  # the config was reloaded meanwhile
            raise Refused(_NO_SANDBOX)
        names = {base: f"merge base with {request.base_branch}"}
        return dataclasses.replace(definition, typed_names=names)

    def _sandbox(self) -> str:
        name = self.keys.fork_executor
        if not (name and self.services.backend(name).executor.is_sandboxed):
            raise Refused(_NO_SANDBOX)
        return name

    def _check_host_view(self) -> None:
        local, folder = self.services.backend("local"), Path(self.file.path).parent
        settings = local.type.settings()
        shape = Shape(sweep=self.file.name, folder=folder, settings=settings, sees_host=True)
        try:
            local.executor.check(shape)
        except Refused as error:
            raise Refused(
                f"a branch's code runs only in bubblewrap, unless the trigger has "
                f"`trust_branches = true`: {error}"
            ) from None

    def _withhold_token(self, executor: str) -> None:
        tokens = self.services.forge_secrets()
        if any(token in self.file.text.encode() for token in tokens):
            raise Refused("the sweep holds a forge's token, which no request may see; remove it")
        for name in {executor, "local"}:  # steps may run on the second
            known = getattr(self.services.backend(name).choice.config, "secrets", {})
            for variable, key in self.file.sweep.secrets.items():
                value = b""
                with contextlib.suppress(Refused):
                    value = known[key].read() if isinstance(known.get(key), HostSecret) else b""
                if any(token in value for token in tokens):
                    raise Refused(
                        f"secrets.{variable} is a forge's token, which no request may see; "
                        "give the sweep a token of its own"
                    )

    def landed(self, request: PullRequest, base: str) -> dict[str, int]:
        """Return the commits that a merged request put on the branch, each with its position."""
        self._fetch()
        repository = self.repository
        branch = repository.commits(repository.resolve())
        if request.merged_as not in branch:
            return {}
        end = branch.index(request.merged_as) + 1
        own = repository.commits(request.head, base) if repository.find(request.head) else []
        # A rebase copies each commit. A merge or a squash makes one.
        copies = branch[max(0, end - len(own)) : end]
        is_rebase = len(own) > 1 and self._subjects(copies) == self._subjects(own)
        return {branch[at]: at for at in range(end - (len(own) if is_rebase else 1), end)}

    def _subjects(self, commits: list[str]) -> list[str]:
        return sorted(each.subject for each in self.repository.labels(commits))
