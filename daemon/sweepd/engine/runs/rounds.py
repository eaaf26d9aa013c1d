"""Works out a stage's rounds of items, on a worker.

An axis with `after` has no values until a step or an earlier stage has ended. Where its values
depend on other parameters, the stage's grid is cut into parts, and the axis is read once for each.
Each part is then one round. An adaptive strategy has a single part, and plans its own rounds.
"""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator

from sweepd.analysis.rounds import void_split_pairs
from sweepd.engine.queries.profiles import summary_of
from sweepd.engine.runs import publish
from sweepd.engine.runs.context import StageContext
from sweepd.engine.runs.needs import GroupFiles
from sweepd.engine.runs.pauses import AwaitsItem, AwaitsSteps, AwaitsVerdict, Pause, Reading
from sweepd.engine.runs.reuse import with_turns
from sweepd.engine.runs.strategies import strategy_for
from sweepd.engine.runs.warm_start import earlier_trials
from sweepd.engine.services.inputs import BUILT, S3, AxisReader
from sweepd.model.base.errors import Refused, suggestion
from sweepd.model.base.files import split_lines
from sweepd.model.base.values import Json, Params
from sweepd.model.run.definition import Definition, Variant
from sweepd.model.run.faults import option_faults, stage_faults
from sweepd.model.run.plan import index_of
from sweepd.model.run.sample import Conclusion, Planned, Round, Sample, Strategy, WarmStarter
from sweepd.model.sweep.axes import MAX_ITEMS, Axis, AxisFiles, read_axis_again
from sweepd.model.sweep.suite import BENCHMARK, BENCHMARK_AXIS, LIST_FILE
from sweepd.store import items, readings

CHUNK_ITEMS = 2000


class Planner:
    """Plans one stage for one build. One worker at a time uses it."""

    def __init__(
        self, context: StageContext, build: str | None, first_id: int, *, as_grid: bool = False
    ) -> None:
        """With `as_grid`, it lists an adaptive stage's points instead of asking its strategy."""
        self._is_adaptive = context.definition.traits.is_adaptive and not as_grid
        options = context.definition.options.model_copy(update={"build": build})
        self._definition = dataclasses.replace(context.definition, options=options)
        self._context, self._build, self._first_id = context, build, first_id
        self.pins: dict[str, Json] = {}
        """The run's pins. The loop brings them up to date while no worker is planning."""
        self._start_again()

    def _start_again(self) -> None:
        """Readings are stored, so a fresh start comes to the same parts without waiting."""
        self._read_so_far: Counter[str] = Counter()
        self._published: list[str] = []
        self._parts = self._cut(self._definition, self._late_axes())
        self._part, self._part_number = self._definition, -1
        self._strategy: Strategy | None = None
        self._warm_start: Iterator[Pause] | None = None

    def plan(
        self, number: int, round_start: int, unfinished: Collection[int] = ()
    ) -> Round | Conclusion | Pause:
        """Plans the round with this number, whose first item will have the id `round_start`.

        The strategy sees the `unfinished` items as such, even if they have ended since.
        """
        is_adaptive = self._is_adaptive
        try:
            while self._part_number < (0 if is_adaptive else number):
                found = next(self._parts, None)
                if not isinstance(found, Definition):
                    return found or Conclusion()
                self._part, self._part_number = found, self._part_number + 1
        except Exception:
            self._start_again()  # an exception has ended the generator
            raise
        plan = (
            self._adapt(number, round_start, unfinished) if is_adaptive else self._grid(round_start)
        )
        if not isinstance(plan, Round):
            return plan
        planned = with_turns(self._part, plan.items)
        if self._context.sweep.steps.setup_for:
            planned = self._by_setup(planned, number)
        return dataclasses.replace(plan, items=planned)

    def _grid(self, round_start: int) -> Round | Conclusion:
        part, made = self._part, round_start - self._first_id
        if limit := part.options.limit:
            if made >= limit:
                return Conclusion()
            options = part.options.model_copy(update={"limit": limit - made})
            part = dataclasses.replace(part, options=options)
        plan = part.grid().next_round(0, ())
        if isinstance(plan, Round) and made + plan.size > MAX_ITEMS:
            raise Refused(f"its axes make more than the limit of {MAX_ITEMS:,} items; narrow them")
        return plan

    def _adapt(
        self, number: int, round_start: int, unfinished: Collection[int]
    ) -> Round | Conclusion | Pause:
        context = self._context
        read_profile = functools.partial(summary_of, context.services, context.run.id)
        self._strategy = self._strategy or strategy_for(self._part, read_profile)
        if not number and (opening := self._open(self._strategy)):
            return opening
        ids = range(self._first_id, round_start)
        samples = items.samples(context.services.reader(), context.run.id, ids, with_measures=True)
        if hidden := set(map(index_of, unfinished)):
            samples = (_unfinished(each) if each.index in hidden else each for each in samples)
        if self._definition.options.base and context.tasks.pairs_share_jobs:
            samples = void_split_pairs(samples)
        if number and context.sweep.suite and self._definition.kind == "compare":
            samples = _with_gates_checked(self._definition, samples)
        return self._strategy.next_round(number, samples)

    def _open(self, strategy: Strategy) -> Round | Pause | None:
        """Plans a warm start, if earlier runs have left any trials."""
        if not isinstance(strategy, WarmStarter):
            return None
        # An exception ends the generator, so it is kept only if it has paused.
        search = self._warm_start or earlier_trials(self._context, strategy, self.pins)
        self._warm_start = None
        try:
            pause = next(search)
        except StopIteration as end:
            plan = strategy.warm_round(end.value)
            return plan if plan.size else None
        self._warm_start = search
        return pause

    def _by_setup(self, planned: Iterable[Planned], number: int) -> list[Planned]:
        """Every other round goes backwards, so that it starts with the setup that is in place."""
        groups: dict[Variant, list[Planned]] = {}
        for item in planned:
            groups.setdefault(self._setup_of(item), []).append(item)
        order = list(groups)
        if self._definition.traits.is_adaptive:
            order.sort(reverse=bool(number % 2))
        return [item for values in order for item in groups[values]]

    def _setup_of(self, item: Planned) -> Variant:
        return Variant.of(None, item.params, self._context.sweep.steps.setup_for)

    def chunks(self, planned: Iterator[Planned]) -> Iterator[list[Planned]]:
        """Cuts a round into the pieces that are stored at once. None spans two setups."""
        groups: Iterable[Iterator[Planned]] = [planned]
        if self._context.sweep.steps.setup_for:
            groups = (group for _, group in itertools.groupby(planned, self._setup_of))
        for group in groups:
            while chunk := list(itertools.islice(group, CHUNK_ITEMS)):
                yield chunk

    def _late_axes(self) -> list[Axis]:
        """An axis is read after those on whose values it may depend."""
        needs = self._context.stage.needs
        return sorted(
            self._definition.late_axes,
            key=lambda axis: needs.index(axis.after) if axis.after in needs else -1,
        )

    def _cut(self, whole: Definition, unread: list[Axis]) -> Iterator[Definition | Pause]:
        """Yields the parts of `whole` with their axes read, and between them what to wait for."""
        if not unread:
            if self._definition.late_axes:
                self._check(whole)
            yield whole
            return
        axis, *later = unread
        for part in whole.split_by(self._deciding_names(whole, axis)):
            if (point := next(part.sample_points(), None)) is not None:
                read = yield from self._read(part, axis, point)
                yield from self._cut(part.with_axes([read]), later)

    def _deciding_names(self, definition: Definition, axis: Axis) -> list[str]:
        """The parameters for each of whose values the axis has values of its own."""
        if axis.after in self._context.stage.needs:
            point = next(definition.sample_points(), {})
            return self._context.needs.shared_names(axis.after, self._build, frozenset(point))
        return definition.sweep.steps.setup_for if axis.after == "setup" else []

    def _read(self, part: Definition, axis: Axis, point: Params) -> Generator[Pause, None, Axis]:
        context, number = self._context, self._read_so_far[axis.key]
        self._read_so_far[axis.key] += 1
        db, name = context.services.reader(), context.stage.name
        if stored := readings.get(db, context.run.id, name, self._build, axis.key, number):
            return stored
        read: Axis | None
        if axis.after in context.stage.needs:
            read = yield from self._read_outputs(axis, point)
        elif context.sweep.suite and axis.key == BENCHMARK_AXIS:
            read = yield from self._read_benchmarks(part)
        else:
            read = yield from self._read_folders(part, axis)
        if read is None:
            # One item stands for those that cannot be known. It meets the same obstacle, and so
            # keeps the stages after this one from taking a part for the whole.
            return Axis(axis.key, [axis.key.partition(".")[2]], 1, [[""]])
        yield Reading(read, axis.after, number, list(part.doubtful_rows([read])))
        return read

    def _read_outputs(self, axis: Axis, point: Params) -> Generator[Pause, None, Axis | None]:
        """Gives None if the items that were to write the files have failed."""
        context = self._context
        while True:
            group = context.needs.group(axis.after, self._build, point, {})
            if (obstacle := group.obstacle()) is None:
                return _read_axis(context, axis, GroupFiles(context.services, group))
            if obstacle.waits_for is None:
                return None
            if obstacle.waits_for == items.AWAITS_VERDICT:
                yield AwaitsVerdict(group.upstream)
            else:
                yield AwaitsItem(obstacle.waits_for)

    def _read_folders(self, part: Definition, axis: Axis) -> Generator[Pause, None, Axis]:
        steps, builds_only = part.sweep.steps, axis.after == "build"
        names = steps.build_for if builds_only else steps.build_for + steps.setup_for
        variants = list(
            dict.fromkeys(Variant.of(self._build, point, names) for point in part.sample_points())
        )
        yield AwaitsSteps(variants, builds_only)
        first, *others = (_read_made(self._context, variant, axis) for variant in variants)
        if any(other != first for other in others):
            raise Refused(
                f"{axis.key}: is not the same for every value of steps.build_for, so the values "
                "cannot be set side by side; run them as separate sweeps, or with --only"
            )
        return first

    def _read_benchmarks(self, part: Definition) -> Generator[Pause, None, Axis]:
        """Reads the benchmarks that either build has, in the order of the head's list."""
        own = [self._build, part.options.base or self._build]
        builds = [part.options.benchmarks_from] if part.options.benchmarks_from else own
        points, names = list(part.sample_points()), part.sweep.steps.build_for
        variants = list(dict.fromkeys(Variant.of(b, at, names) for b in builds for at in points))
        yield AwaitsSteps(variants, builds_only=True)
        lists = (_files_of(self._context, each).read(BUILT + LIST_FILE) for each in variants)
        listings = Counter(name for text in lists for name in split_lines(text))
        found = list(listings)
        if not (found or part.sweep.allow_empty):
            raise Refused("suite: the harness found no benchmarks; check its `paths` and `args`")
        unshared = tuple(name for name in found if listings[name] < len(variants))
        return Axis(BENCHMARK_AXIS, [BENCHMARK], len(found), [found], unshared=unshared)

    def _check(self, part: Definition) -> None:
        """Refuses what could not be checked at submission, for want of the axes' values."""
        if self._part_number < 0:
            part.file.refuse(stage_faults(part))
            if not self._context.run.sweep.stages:
                read = (
                    axis for axis in part.matrix + part.candidates if axis.key in self._read_so_far
                )
                whole = self._definition.with_axes(read)
                part.file.refuse(option_faults(whole, [whole]))
        publish.add_prefixes(self._published, publish.prefixes(part, part.sample_points()))


def _unfinished(sample: Sample) -> Sample:
    return dataclasses.replace(sample, phase="running", metrics=(), span=None)


def _with_gates_checked(definition: Definition, samples: Iterable[Sample]) -> Iterator[Sample]:
    """Any benchmark may lack a gated metric. If all do, the gate would pass whatever happened."""
    given: set[str] = set()
    for sample in samples:
        given.update(metric.name for metric in sample.metrics)
        yield sample
    for name, rule in definition.sweep.metrics.items():
        if rule.gate and given and name not in given and not definition.options.metric:
            fix = suggestion(name, sorted(given))
            raise Refused(f"metrics.{name}: no benchmark gives it, so it cannot be gated; {fix}")


def _read_axis(context: StageContext, axis: Axis, files: AxisFiles) -> Axis:
    table, _, name = axis.key.partition(".")
    source = getattr(context.sweep, table)[name]
    return read_axis_again(axis.key, source, files, context.sweep.allow_empty)


def _read_made(context: StageContext, variant: Variant, axis: Axis) -> Axis:
    """Reads an axis from the folders that the steps have worked in."""
    return _read_axis(context, axis, _files_of(context, variant))


def _files_of(context: StageContext, variant: Variant) -> AxisReader:
    built, folders = variant.narrowed(context.sweep.steps.build_for), context.run.folders
    return AxisReader(
        folders.workdir(built),
        context.definition.folder,
        context.services.blobs.storage,
        folders.built(built),
        is_confined=context.definition.is_sandboxed,
    )


def _rows(axis: Axis) -> set[str]:
    return set(map(repr, zip(*axis.columns, strict=True)))


def stale_axes(context: StageContext, variants: list[Variant]) -> Iterator[str]:
    """Warnings for axes that were read at submission, and that the steps have since changed.

    Refuses if one has gained values, since a pass would then not cover them.
    """
    definition, steps = context.definition, context.sweep.steps
    step = "setup" if steps.setup else "build"
    variant = next((each for each in variants if each.build == definition.options.build), None)
    if variant is None or definition.retry_of or not (steps.setup or steps.build):
        return
    for axis in definition.matrix + definition.candidates:
        table, _, name = axis.key.partition(".")
        source = getattr(context.sweep, table)[name]
        if axis.after or not isinstance(source, dict) or str(source.get("glob")).startswith(S3):
            continue
        try:
            now = _read_made(context, variant, axis)
        except Refused:
            now = dataclasses.replace(axis, size=0, columns=())
        if gained := _rows(now) - _rows(axis):
            raise Refused(
                f"{axis.key}: was read when the run was submitted, and {step} has since added "
                f'{len(gained)} to its values, which would not run; add `after = "{step}"`'
            )
        if _rows(now) != _rows(axis):
            yield (
                f"{axis.key} had {axis.size} values when the run was submitted, and those are "
                f"run, but after {step} it has {now.size}; "
                f'add `after = "{step}"` to read it then'
            )
