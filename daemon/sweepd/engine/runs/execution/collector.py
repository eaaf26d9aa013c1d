"""Turns an ended attempt into a result: keeps its files, parses them, and judges its validity."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sweepd.engine.runs.context import StageContext
from sweepd.engine.runs.profiling import MARK, read_profile
from sweepd.engine.runs.side_files import SideFiles
from sweepd.engine.runs.steps import builds
from sweepd.engine.runs.suites.packing import BenchmarkEnd
from sweepd.engine.services.blobs import chunks_of
from sweepd.engine.services.folders import held_inside
from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.base.errors import ParseError, Refused
from sweepd.model.base.files import is_too_deep
from sweepd.model.base.masking import mask
from sweepd.model.base.patterns import covers
from sweepd.model.base.values import Outcome
from sweepd.model.metrics.measures import Measures, built_in_metrics, duet_measures, rules_for
from sweepd.model.metrics.profile import PROFILE_FILE, pack
from sweepd.model.metrics.reading import apply_settings, settle_parsed
from sweepd.model.metrics.rules import BUILT_IN_METRICS
from sweepd.model.run.sample import Failure
from sweepd.plugin import Batch, Observation
from sweepd.plugin._launcher import BUILD_ARCHIVE
from sweepd.plugin._profiler import ERROR_FILE, FOLDER
from sweepd.store.files import LOG, OUTPUTS, File
from sweepd.store.items import pack_metrics

MAX_PROFILE_BYTES = 256 * 2**20


class LeftFiles:
    """`outputs` are an attempt's files, by their names in `$SWEEPD_OUT`."""

    def __init__(self, outputs: Iterable[tuple[str, Path]]) -> None:
        self._files = {name.removeprefix(f"{FOLDER}/"): path for name, path in outputs}

    @staticmethod
    def wants(name: str) -> bool:
        return name.startswith(f"{FOLDER}/")

    def complaint(self) -> str:
        """Why the profiler could not work, if it said."""
        if ERROR_FILE not in self._files:
            return ""
        with self._files[ERROR_FILE].open(errors="replace") as file:
            return " ".join(file.read(4096).split())

    def packed(self, profiler: str, tidy: Callable[[str], str]) -> bytes:
        if sum(path.stat().st_size for path in self._files.values()) > MAX_PROFILE_BYTES:
            raise ParseError(f"{profiler} left over 256 MiB; give the command less work")
        try:
            return pack(
                read_profile(installed_plugins().profilers.get(profiler), self._files), tidy
            )
        except ParseError as error:
            raise ParseError(f"{profiler}: {error}") from None
        except (Exception, SystemExit) as error:
            fault = f"{type(error).__name__}: {error}"
            raise ParseError(f"{profiler}: its files cannot be read: {fault:.300}") from error


OUTPUT_JSON = "output.json"
MAX_OUTPUT_JSON_BYTES = 2**20
MAX_OUTPUT_FILES = 10_000
MAX_OUTPUT_DEPTH = 100
MAX_REASON_CHARACTERS = 1000


@dataclass(slots=True)
class Result:
    outcome: Outcome
    reason: str
    files: list[File] = field(default_factory=list)
    metrics: str | None = None
    output: str | None = None
    failure: Failure = "attempt"
    """What kind of failure it is, if it is one."""
    warnings: list[str] = field(default_factory=list)
    build_size: int = 0
    is_reusable: bool = True
    side_files: str | None = None
    measures: Measures = field(default_factory=dict)


def _measures(seen: Observation) -> Measures:
    fields = {
        name: value for name in BUILT_IN_METRICS if (value := getattr(seen, name)) is not None
    }
    return {**seen.measures, **fields}


class Collector:
    """For the attempts of one batch, on a worker."""

    def __init__(self, context: StageContext, secrets: Sequence[bytes]) -> None:
        self._services, self._blobs = context.services, context.services.blobs
        self._run, self._sweep, self._rules = context.run.id, context.sweep, context.tasks.parsing
        self._prefix, self._secrets = context.run.storage_prefix, secrets
        self._context, self._step = context, context.stage.step
        self._side_files = SideFiles(context.tasks)

    def tidy(self, reason: str) -> str:
        if not reason:
            return ""
        masked = b"".join(mask([reason.encode(errors="replace")], self._secrets))
        return masked.decode(errors="replace")[:MAX_REASON_CHARACTERS]

    def collect(self, batch: Batch, seen: Observation) -> Result:
        task = batch.tasks[seen.position]
        result = Result(seen.outcome or "malformed", seen.reason, measures=_measures(seen))
        if batch.shape.duet and result.measures:
            is_alone = any(len(job) == 1 and job[0] is task for job in batch.jobs)
            result.measures = duet_measures(result.measures, has_partner=not is_alone)
        attempt = (self._run, task.index, task.attempt)
        log: bytes | Path = b""
        if seen.log:
            result.files.append(self._blobs.keep(self._prefix, attempt, LOG, seen.log))
            log = self._blobs.fresh_content(result.files[0])
        if self._step:
            self._finish_step(attempt, seen, result)
        else:
            if result.outcome == "failed" and seen.exit_code in self._sweep.retry.exit_codes:
                result.outcome = "infra_failed"
            try:
                if profiler := task.env.get(MARK):
                    self._keep_profile(attempt, seen, profiler, result)
                elif isinstance(seen, BenchmarkEnd):
                    self._judge_benchmark(seen, result)
                else:
                    self._judge(attempt, seen, log, result)
                    result.side_files = self._side_files.of(task)
            except ParseError as error:
                if result.outcome == "succeeded":
                    result.outcome, result.reason = "invalid", str(error)
                    result.failure = "outputs" if result.failure == "attempt" else result.failure
        if result.outcome != "succeeded":
            result.reason = result.reason or result.outcome.replace("_", " ")
        result.reason = self.tidy(result.reason)
        return result

    def _finish_step(
        self, attempt: tuple[int, int, int], seen: Observation, result: Result
    ) -> None:
        """All that a step leaves is kept, and none of it is parsed."""
        try:
            self._keep_outputs(attempt, seen, result, wants=lambda name: name != BUILD_ARCHIVE)
        except ParseError as error:
            result.warnings.append(self.tidy(f"{self._step}: {error}"))
        if self._step == "build" and result.outcome == "succeeded":
            try:
                result.build_size, doubt = builds.seal(self._context.run, attempt[1], seen.outputs)
            except Refused as error:
                result.outcome, result.reason = "failed", str(error)
                return
            if doubt:
                result.is_reusable = False
                result.warnings.append(f"the build was not kept: {doubt}")

    def _keep_outputs(
        self,
        attempt: tuple[int, int, int],
        seen: Observation,
        result: Result,
        wants: Callable[[str], bool],
    ) -> dict[str, bytes | Path]:
        outputs: dict[str, bytes | Path] = {}
        # A server that setup started may go on writing to its files, so those are copied.
        is_copied = self._secrets or self._step
        for name, path in _wanted(seen.outputs, wants) if seen.outputs else ():
            content = self._copy_of(path, seen) if is_copied else path
            executable = bool(path.stat().st_mode & 0o100)
            try:
                file = self._blobs.keep(self._prefix, attempt, OUTPUTS + name, content, executable)
            except PermissionError:
                raise ParseError(f"outputs: {name!r} is not readable") from None
            result.files.append(file)
            outputs[name] = self._blobs.fresh_content(file)
        return outputs

    def _copy_of(self, path: Path, seen: Observation) -> Iterator[bytes]:
        assert seen.outputs
        with held_inside(seen.outputs, path) as held:
            yield from mask(chunks_of(held), self._secrets)

    def _is_declared(self, name: str) -> bool:
        patterns = [*self._sweep.outputs, *self._sweep.optional_outputs]
        is_read = name == OUTPUT_JSON or name in self._rules.files
        return is_read or any(covers(pattern, name) for pattern in patterns)

    def _keep_profile(
        self, attempt: tuple[int, int, int], seen: Observation, profiler: str, result: Result
    ) -> None:
        """Nothing is parsed: what a command reports under a profiler is no measurement."""
        left = LeftFiles(_wanted(seen.outputs, LeftFiles.wants) if seen.outputs else ())
        self._keep_outputs(attempt, seen, result, self._is_declared)
        if result.outcome != "succeeded":
            result.reason = left.complaint() or result.reason
            return
        packed = left.packed(profiler, self.tidy)
        result.files.append(self._blobs.keep(self._prefix, attempt, OUTPUTS + PROFILE_FILE, packed))
        result.metrics = pack_metrics([])

    def _judge_benchmark(self, seen: BenchmarkEnd, result: Result) -> None:
        """Benchmarks differ in their figures, so a metric's settings hold where it is given."""
        if result.outcome != "succeeded":
            return
        result.failure = "metrics"
        metrics = [*settle_parsed(seen.metrics, {}), *built_in_metrics(result.measures)]
        names = {metric.name for metric in metrics}
        rules = {name: rule for name, rule in self._rules.metrics.items() if name in names}
        result.metrics = pack_metrics(apply_settings(metrics, rules))

    def _judge(
        self, attempt: tuple[int, int, int], seen: Observation, log: bytes | Path, result: Result
    ) -> None:
        outputs = self._keep_outputs(attempt, seen, result, self._is_declared)
        if result.outcome != "succeeded":
            return
        for pattern in self._sweep.outputs:
            if not any(covers(pattern, name) for name in outputs):
                raise ParseError(f"outputs: {pattern!r} matches no file in $SWEEPD_OUT")
        output = read_output(outputs[OUTPUT_JSON]) if OUTPUT_JSON in outputs else None
        result.failure = "metrics"  # from here on, other parser settings could mend a fault
        metrics = self._services.extractor.extract(
            rules_for(self._rules, result.measures),
            log=log,
            span=seen.measured,
            parts=seen.measured_parts,
            log_incomplete=seen.log_incomplete,
            files=outputs,
            built_in=built_in_metrics(result.measures),
        )
        result.metrics, result.output = pack_metrics(metrics), output


def _wanted(folder: Path, wants: Callable[[str], bool]) -> Iterator[tuple[str, Path]]:
    found = ((name, path) for name, path in _files_inside(folder) if wants(name))
    for count, (name, path) in enumerate(found, start=1):
        if count > MAX_OUTPUT_FILES:
            raise ParseError(f"outputs: more than {MAX_OUTPUT_FILES} files; archive them")
        if name.encode(errors="replace").decode() != name:
            raise ParseError(f"outputs: the name {name!a} is not UTF-8; rename it")
        yield name, path


def _files_inside(folder: Path) -> Iterator[tuple[str, Path]]:
    """Regular files, by relative name. A link counts only if it leads to one in the folder."""
    if folder.is_symlink():
        return
    root = os.path.realpath(folder)
    for parent, folders, names in os.walk(root):
        if folders and parent.count("/") - root.count("/") >= MAX_OUTPUT_DEPTH:
            raise ParseError(f"outputs: folders nest over {MAX_OUTPUT_DEPTH} deep; archive them")
        folders.sort()
        for name in sorted(names):
            path = f"{parent}/{name}"
            real = os.path.realpath(path) if os.path.islink(path) else path
            if real.startswith(f"{root}/") and os.path.isfile(real):
                yield path.removeprefix(f"{root}/"), Path(real)


def read_output(content: bytes | Path) -> str:
    size = len(content) if isinstance(content, bytes) else content.stat().st_size
    if size > MAX_OUTPUT_JSON_BYTES:
        raise ParseError(f"{OUTPUT_JSON} is over 1 MiB; write another file, listed in `outputs`")
    try:
        value = json.loads(b"".join(chunks_of(content)))
        if is_too_deep(value):
            raise RecursionError("it is nested too deeply")
        return json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise ParseError(f"{OUTPUT_JSON} is not valid JSON: {error}") from None
