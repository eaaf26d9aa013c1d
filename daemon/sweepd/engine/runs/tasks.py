"""From a run's definition to shapes, tasks and cache keys."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sweepd.engine.runs.checkouts import Checkouts
from sweepd.engine.runs.folders import BUILT_AS_INPUT, IN_AS_INPUT, RunFolders
from sweepd.engine.runs.item_files import FOLDER_PART, ItemFiles, NamedFiles
from sweepd.engine.runs.machines import Machines, built_for
from sweepd.engine.runs.profiling import MARK, profiled_shape, profiler_for
from sweepd.engine.runs.suites.driver import ITEM_FILES, RESULTS
from sweepd.engine.services.backends import Backend
from sweepd.engine.services.context import Services
from sweepd.engine.services.inputs import InputScan, ListingMemory
from sweepd.engine.services.sweep_folder import SweepFolder
from sweepd.model.base.errors import Refused
from sweepd.model.base.tables import validate
from sweepd.model.base.templates import placeholders, render
from sweepd.model.base.values import Json, Params, Value, as_text
from sweepd.model.metrics.measures import HOST_MEASURES, INSTRUCTIONS
from sweepd.model.run.definition import Definition, Variant
from sweepd.model.run.plan import index_of
from sweepd.model.run.sample import Duet, Method, Profiled, counts_instructions
from sweepd.model.sweep import cache_key
from sweepd.model.sweep.cache_key import Parts, fingerprint
from sweepd.model.sweep.keys import MAIN
from sweepd.plugin import Input, Limits, Profiler, Shape, Task
from sweepd.plugin._executor import Checkout
from sweepd.store.database import Row

BY_CONTENT = "="
"""Begins a mark of inputs that were hashed. Others are known by their sizes and times."""


@dataclass(frozen=True, eq=False)
class JobTemplate:
    """What the jobs of a batch share, and the limits that the executor puts on such a batch."""

    variation: tuple[object, ...]
    """Its placeholders' values, and its memory's growth. Equal variations give equal shapes."""
    shape: Shape
    limits: Limits
    settings: Json
    profiler: Profiler | None = None
    """What each item runs under, if the method is `Profiled`."""
    machines: Machines | None = None
    """Set if the run's steps run on this executor, once its machines have been pinned."""


class KeyVariation(NamedTuple):
    build: str | None
    values: tuple[str, ...]
    """Of the parameters that choose its shape, its build and its `inputs`."""
    named_files: tuple[str, ...]


def item_values(definition: Definition, params: Params, build: str | None) -> dict[str, str]:
    texts = {name: as_text(value) for name, value in params.items()}
    return {**definition.variables, **texts, "build": build or ""}


def item_environment(
    definition: Definition,
    values: dict[str, str],
    run: int,
    index: int,
    repetition: int,
    attempt: int,
) -> dict[str, str]:
    """All but secrets and folders."""
    extra = definition.sweep.env
    env = values | render(extra, values) if extra else dict(values)
    env["SWEEPD_BUILD"] = env.pop("build")
    env["SWEEPD_RUN"], env["SWEEPD_INDEX"] = str(run), str(index)
    env["SWEEPD_REPETITION"], env["SWEEPD_ATTEMPT"] = str(repetition), str(attempt)
    if definition.sweep.suite:  # a harness takes a costly figure only if it is named here
        env["SWEEPD_METRICS"] = ",".join(sorted(definition.named_metrics))
    return env


class TaskFactory:
    """Makes one stage's shapes, tasks and key parts. It is safe to use from several threads."""

    def __init__(
        self,
        definition: Definition,
        backend: Callable[[], Backend],
        folders: RunFolders,
        sweep_folder: SweepFolder | None = None,
    ) -> None:
        """Only cache keys need the `sweep_folder`."""
        self._sweep_folder = sweep_folder
        self.definition, self.sweep = definition, definition.sweep
        self._backend, self.folders = backend, folders
        sweep, first = self.sweep, backend()
        self.remote = first.executor.remote
        self.parsing = sweep.parsing
        self._settings = definition.file.settings.get(first.type.name, {})
        self._image = sweep.image if self.remote else None
        shaping = [self._image, self._settings, dict(sweep.resources)]
        self._shape_names = sorted(set(placeholders(shaping)))
        program = sweep.command[0] if sweep.command and not self.remote else ""
        self._program = program if "/" in program or "${{" in program else ""
        self._key_names = sorted(
            {
                *self._shape_names,
                *sweep.steps.build_for,
                *placeholders([sweep.inputs, self._program]),
            }
            - {"build", *definition.variables}
        )
        self._argv = sweep.command or []
        self._argv_varies = any(placeholders(self._argv))
        self.reads_files = bool(sweep.inputs) or not self.remote
        self.varies_in_shape = bool(self._shape_names)
        self.attempts_vary_in_shape = self.varies_in_shape or sweep.retry.memory_factor > 1
        self._setting_names = sorted(set(placeholders(self._settings)))
        self.has_lanes = bool(self._setting_names) or any(placeholders(sweep.locks))
        self.pairs_share_jobs = "build" not in self._shape_names
        self.has_remote_steps = self.remote and sweep.steps.on == "executor"
        self._listings, self._checkouts = ListingMemory(), Checkouts(definition, folders)
        self.pins: Mapping[str, Json] = {}
        """The run's own, which it goes on adding to. Remote steps keep items to pinned machines."""
        self._template = functools.lru_cache(maxsize=1024)(self._make_template)
        self._workdir_of_build = functools.cache(
            lambda build: folders.workdir(Variant.of(build, {}, []))
        )
        self._common_parts = functools.lru_cache(maxsize=1024)(self._make_common_parts)

    @functools.cached_property
    def files(self) -> ItemFiles:
        assert self._sweep_folder
        return ItemFiles(self._sweep_folder, self.definition, is_remote=self.remote)

    def scan_inputs(self, services: Services, *, afresh: bool = False) -> InputScan:
        """A remote task is checked against its inputs' digests, so it always needs fresh ones."""
        sweep = self.sweep
        # What each run checks out or makes anew can be known again only by its content.
        is_made = sweep.source or sweep.steps.build or sweep.steps.setup
        return InputScan(
            services.blobs.storage,
            hashes=bool(self.remote or sweep.cache or is_made),
            memory=self._listings,
            afresh=afresh or self.remote,
        )

    def values(self, params: Params, build: str | None) -> dict[str, str]:
        return item_values(self.definition, params, build)

    def variant(self, params: Params, build: str | None) -> Variant:
        """Items of one variant need the same steps."""
        return Variant.of(build, params, [*self.sweep.steps.build_for, *self.sweep.steps.setup_for])

    def template(
        self, params: Params, build: str | None, method: Method | None = None, growth: float = 1
    ) -> JobTemplate:
        """Raises `Refused` if the executor cannot run it, or cannot measure in that way.

        Its memory is multiplied by `growth`.
        """
        method = method or self.definition.method
        variation: tuple[str, ...] = ()
        if self._shape_names:
            values = self.values(params, build)
            variation = tuple(values[name] for name in self._shape_names)
        found = self._template(variation, method, growth)
        if self.has_remote_steps and not found.machines and found.limits.pin_key in self.pins:
            self._template.cache_clear()  # it was made before its machines were known
            return self._make_template(variation, method, growth)
        return found

    def _make_template(
        self, variation: tuple[str, ...], method: Method, growth: float
    ) -> JobTemplate:
        sweep, file, backend = self.sweep, self.definition.file, self._backend()
        values = dict(zip(self._shape_names, variation, strict=True))
        settings, is_sandboxed = render(self._settings, values), backend.executor.is_sandboxed
        try:
            amounts = sweep.resources.amounts(values, growth)
        except Refused as error:
            file.refuse([str(error)])
            raise
        shape = Shape(
            sweep=file.name,
            folder=self.definition.folder,
            settings=validate(
                backend.type.settings, settings, file.path, [*file.table, backend.type.name]
            ),
            script=sweep.script,
            shell=sweep.script_shell,
            before=sweep.steps.before,
            after=sweep.steps.after,
            warmup=0 if method.is_warm and not self.remote else sweep.warmup,
            image=render(self._image, values),
            **amounts,
            secrets=backend.known_among(sweep.secrets) if is_sandboxed else sweep.secrets,
            outputs=[*sweep.outputs, *sweep.optional_outputs, *self.parsing.files],
            has_inputs=bool(sweep.inputs or sweep.steps.build or sweep.is_handed_files),
            timeout=sweep.timeout,
            queue_timeout=sweep.queue_timeout,
            idle_timeout=sweep.idle_timeout,
            grace=sweep.grace,
            log_limit=sweep.log_limit,
            exclusive=sweep.exclusive,
            items_per_job=sweep.items_per_job if self.remote else 1,
            host_env={}
            if self.remote
            else self.definition.caller_env | self.definition.options.env,
            duet=isinstance(method, Duet),
            measures=self._wanted_measures(method),
            discard_output=sweep.discard_output,
            has_remote_steps=self.has_remote_steps,
        )
        profiler = profiler_for(self.definition) if isinstance(method, Profiled) else None
        if sweep.suite:
            shape = self._driver_shape(shape)
        elif profiler:
            shape = profiled_shape(shape, profiler)
        try:
            shape, limits, machines = self._checked(shape, values, settings)
        except Refused as error:
            file.refuse(str(error).splitlines())
            raise
        if sweep.suite:
            file.refuse(self._suite_faults(limits, method, backend.name))
        elif limits.needs_command and sweep.command is None and sweep.script is None:
            file.refuse(['command: is required; add `command = ["..."]` or `script = "..."`'])
        file.refuse(self._method_faults(shape, limits, backend.name))
        if self.has_remote_steps:  # its stages all run where its steps do, and so share their pins
            file.refuse(self._remote_step_faults(limits, backend.name))
        elif limits.pin_key is not None and file.stage != MAIN:  # another may use another executor
            limits = dataclasses.replace(limits, pin_key=f"{file.stage} {limits.pin_key}")
        return JobTemplate((*variation, growth), shape, limits, settings, profiler, machines)

    def _checked(
        self, shape: Shape, values: Mapping[str, str], settings: Json
    ) -> tuple[Shape, Limits, Machines | None]:
        """Asks the executor about a shape, and again if its answer changes that shape."""
        check = self._backend().executor.check
        limits, final = check(shape), shape
        if self._gives_checkouts(limits):
            final = dataclasses.replace(final, has_inputs=True)
        machines = self._machines(shape, limits, settings) if self.has_remote_steps else None
        if machines and limits.hosts:
            final = dataclasses.replace(final, hosts=self._hosts_among(machines, values))
        return final, limits if final is shape else check(final), machines

    def _gives_checkouts(self, limits: Limits) -> bool:
        source = self.sweep.source
        return bool(self.remote and source and source.send and "checkouts" in limits.offers)

    def _machines(self, shape: Shape, limits: Limits, settings: Json) -> Machines | None:
        pinned = {"values": {}} if limits.pin_key is None else self.pins.get(limits.pin_key)
        if pinned is None:
            return None
        if described := pinned["values"].get("machines"):
            return dict(described)
        # If the image could not be pinned, there is no telling whether another run had the same.
        doubt = self.folders.root.name if pinned.get("unpinned") else ""
        where = [self._backend().name, limits.fingerprint, shape.image, settings, pinned["values"]]
        return {"": fingerprint([*where, doubt])}

    def _hosts_among(self, machines: Machines, values: Mapping[str, str]) -> list[str]:
        return sorted(machines)

    def _remote_step_faults(self, limits: Limits, executor: str) -> Iterator[str]:
        steps = self.sweep.steps
        if "checkouts" not in limits.offers or limits.learns_pins:
            yield f"steps.on: with these settings, {executor!r} cannot run steps; remove steps.on"
        elif (steps.setup or steps.teardown) and "setups" not in limits.offers:
            yield (
                f"steps.on: each job of {executor!r} starts afresh, so nothing that a setup did "
                "would reach the items; use `steps.before` and `steps.after`, or [services]"
            )

    def _driver_shape(self, shape: Shape) -> Shape:
        """A suite's driver times and limits each benchmark. Nothing measures the driver itself."""
        return dataclasses.replace(
            shape,
            outputs=[RESULTS, ITEM_FILES],
            timeout=None,
            duet=False,
            measures=[],
        )

    def _suite_faults(self, limits: Limits, method: Method, executor: str) -> Iterator[str]:
        if self.remote and self.sweep.source and not self.sweep.source.send:
            yield "source.send: a suite runs in its checkout; remove this key"
        if isinstance(method, Duet):
            yield "duet: a suite's builds already take turns in short slices; drop it"
        if limits.learns_pins or (self.remote and "checkouts" not in limits.offers):
            yield (
                f"suite: with these settings, the executor {executor!r} cannot run many benchmarks "
                "in one job on one machine; drop its manifest or its pinning, or use another"
            )

    def _wanted_measures(self, method: Method) -> list[str]:
        wanted = list(HOST_MEASURES) if self.definition.measures else []
        wanted += self.definition.named_metrics & {"max_rss"}
        return [*wanted, INSTRUCTIONS] if counts_instructions(method) else wanted

    def _method_faults(self, shape: Shape, limits: Limits, executor: str) -> Iterator[str]:
        asked = {
            "duet": shape.duet,
            INSTRUCTIONS: INSTRUCTIONS in shape.measures,
            "discard_output": shape.discard_output,
        }
        for name, is_asked in asked.items():
            if is_asked and name not in limits.offers:
                yield f"{name}: the executor {executor!r} cannot give this; drop it, or use another"
        if shape.duet and "duet" in limits.offers and limits.max_tasks_per_job < 2:
            yield "duet: needs both builds in one job, which these settings rule out; drop it"
        if shape.duet and not self.pairs_share_jobs:
            yield "duet: builds share a job, whose image, resources and settings cannot name one"

    def locks(self, params: Params, build: str | None) -> list[str]:
        return render(self.sweep.locks, self.values(params, build)) if self.sweep.locks else []

    def lane(self, params: Params, build: str | None) -> list[str]:
        """Items that agree in this wait for the same locks, and then for the same hosts."""
        if not self._setting_names:
            return self.locks(params, build)
        values = self.values(params, build)
        return [*self.locks(params, build), repr([values[name] for name in self._setting_names])]

    def inputs(self, values: Mapping[str, str], folder: Path, scan: InputScan) -> list[Input]:
        found = scan.find_all(folder, tuple(render(self.sweep.inputs, values)))
        for item in found if self.remote else ():
            if os.path.isabs(item.name) or item.name.startswith("../"):
                raise Refused(
                    f"inputs: {item.name} is outside the working folder, so it has no place on a "
                    "remote backend; move it there, or link to it"
                )
        return found

    def inputs_mark(
        self,
        definition: Definition,
        params: Params,
        build: str | None,
        scan: InputScan,
        handed: Parts,
    ) -> str:
        """How the `inputs` of this run, or of an earlier one, stand in this run's folders."""
        folder = self.folders.workdir(Variant.of(build, params, self.sweep.steps.build_for))
        patterns = render(definition.sweep.inputs, item_values(definition, params, build))
        listings = [scan.find(folder, pattern) for pattern in sorted(patterns)]
        marks = [
            each.contents if scan.hashes else f"{each.contents} {each.stamp}" for each in listings
        ]
        mark = f"{BY_CONTENT if scan.hashes else ''}{fingerprint(marks)}"
        return f"{mark} {self.handed_mark(handed)}".rstrip()

    def handed_mark(self, handed: Parts) -> str:
        return fingerprint(handed) if handed else ""

    def task(
        self,
        run: int,
        position: int,
        item: Row,
        params: Params,
        scan: InputScan,
        handed: Path | None,
        template: JobTemplate,
        host: str,
    ) -> Task:
        """`item` is its row, and `handed` its `$SWEEPD_IN`. A missing input is `Refused`."""
        sweep, build = self.sweep, item["build"]
        index, attempt = item["idx"], item["attempts"]
        values = self.values(params, build)
        env = item_environment(
            self.definition, values, run, index_of(index), item["repetition"], attempt
        )
        variant = Variant.of(build, values, sweep.steps.build_for)
        workdir = self.folders.workdir(variant)
        inputs = self.inputs(values, workdir, scan) if sweep.inputs else []
        made = {"SWEEPD_BUILT": self.folders.built(variant)} if sweep.steps.build else {}
        if handed:
            made["SWEEPD_IN"] = handed
        if sweep.suite and not self.remote:
            made["SWEEPD_CACHE"] = self.folders.cache(variant)
        checkouts: list[Checkout] = []
        if self._gives_checkouts(template.limits) and not self._needs_vetting(inputs, workdir):
            # Those that are not in storage are in the checkout.
            listed, inputs = inputs, [each for each in inputs if each.uri]
            builds = [build, self.definition.benchmarks_from] if sweep.suite else [build]
            for needed in dict.fromkeys(builds):
                checkout, archives = self._checkout(variant._replace(build=needed), template, host)
                checkouts.append(checkout)
                # A copy that was made afresh would lack what setup did in it.
                if not (self.has_remote_steps and sweep.steps.setup and needed == build):
                    inputs = inputs + archives if inputs else archives
            self._checkouts.refuse_later_writes(checkouts[0], listed, variant)
        if (made or checkouts) and self.remote and not sweep.suite:
            own = (each.name for each in inputs if each.uri is None and not checkouts)
            workdir = self.folders.staging(variant, own)
            for name, folder in made.items():
                env[name] = f"{IN_AS_INPUT}/{folder.name}" if folder == handed else BUILT_AS_INPUT
                if folder == handed or not checkouts:
                    inputs = inputs + scan.find(workdir, env[name]).found
        elif made:
            env |= {name: str(folder) for name, folder in made.items()}
        argv = render(self._argv, values) if self._argv_varies else self._argv
        if self._argv and not argv:
            raise Refused("command: its placeholders leave no words; name a program")
        if profiler := template.profiler:
            argv, env[MARK] = argv and profiler.wrap(argv), profiler.name
        return Task(
            position=position,
            index=index,
            attempt=attempt,
            argv=argv,
            env=env,
            workdir=workdir,
            values=values,
            inputs=inputs,
            checkouts=checkouts,
        )

    def _needs_vetting(self, inputs: list[Input], workdir: Path) -> bool:
        """Whether a branch's links lead these inputs out of the checkout.

        No archive follows such a link, so the inputs travel alone, and each is checked on its way.
        """
        if not self.definition.is_sandboxed or self.sweep.suite or self.has_remote_steps:
            return False
        top, files = workdir.resolve(), (workdir / each.name for each in inputs if not each.uri)
        return not all(file.resolve().is_relative_to(top) for file in files)

    def _checkout(
        self, variant: Variant, template: JobTemplate, host: str
    ) -> tuple[Checkout, list[Input]]:
        if template.machines and self._has_build():
            variant = built_for(variant, template.machines, host if template.limits.hosts else "")
        return self._checkouts.of(variant)

    def _has_build(self) -> bool:
        return bool(self.sweep.steps.build)

    def _make_common_parts(self, build: str | None) -> Parts:
        parts = cache_key.sweep_parts(self.sweep, self.definition.variables, build)
        parts |= cache_key.caller_parts(self.sweep, self.definition.caller_env)
        if self.files.keys_folder:
            parts[FOLDER_PART] = self.files.folder_digest()
        return parts

    def key_variation(
        self, params: Mapping[str, Value], build: str | None, named: NamedFiles
    ) -> KeyVariation:
        """Items that agree in this have the same key parts."""
        names = (*self._key_names, *self.files.glob_names)  # a tuned one may be inactive
        texts = tuple(as_text(params.get(name, "")) for name in names)
        if self.remote:
            return KeyVariation(build, texts, ())
        folder = self._workdir(params, build)
        is_usual = named.is_usual(params, folder)
        read = named.usual_inputs.get((build, texts)) if is_usual else None
        if read is None:
            values = self.values(dict(params), build)
            read = tuple(named.inputs(values, folder, lambda: self.listed_files(values, folder)))
            if is_usual:
                named.usual_inputs[build, texts] = read
        return KeyVariation(build, texts, read)

    def _workdir(self, params: Mapping[str, Value], build: str | None) -> Path:
        if names := self.sweep.steps.build_for:
            return self.folders.workdir(Variant.of(build, params, names))
        return self._workdir_of_build(build)

    def key_parts(
        self,
        params: Params,
        variation: KeyVariation,
        pins: Json,
        scan: InputScan,
        named: NamedFiles,
    ) -> Parts:
        assert self.sweep.cache
        build = variation.build
        backend, template = self._backend(), self.template(params, build)
        values, folder = self.values(params, build), self._workdir(params, build)
        where = [backend.name, backend.type.name, template.settings, template.limits.fingerprint]
        if self.definition.is_sandboxed:  # a trusted run must not reuse what such code made
            where.append("sandboxed")
        if self._gives_checkouts(template.limits):  # the item finds other files than without one
            where.append("checkout")
        parts = self._common_parts(build) | {
            "executor": fingerprint(where),
            "image": fingerprint([template.shape.image, pins]),
        }
        if self.sweep.steps.build and not self.sweep.cache.across_builds:
            # Two makings of one build can differ, so their results must never be mixed.
            made_for = Variant.of(build, params, self.sweep.steps.build_for)
            parts["steps.build"] = self.folders.kept_name(made_for)
        if counts_instructions(self.definition.method):
            parts[INSTRUCTIONS] = fingerprint(template.limits.fingerprint)
        for key, pattern in self._read_by(values, folder):
            parts[f"{key}.{pattern}"] = scan.find(folder, pattern).contents
        parts |= {f"files.{name}": named.content(folder, name) for name in variation.named_files}
        return cache_key.without_ignored(parts, self.sweep.cache.ignore)

    def _read_by(self, values: Mapping[str, str], folder: Path) -> Iterator[tuple[str, str]]:
        if self.sweep.inputs:
            yield from (("inputs", pattern) for pattern in render(self.sweep.inputs, values))
        yield from (("files", values[name]) for name in self.files.glob_names)
        program = self._program
        if "${{" in program:
            program = "".join(render([program], values)[:1])
        if "/" in program and os.path.isfile(os.path.join(folder, program)):
            yield "command", program

    def listed_files(self, values: Mapping[str, str], folder: Path) -> list[str]:
        """The patterns that are in an item's key whether or not its command names them."""
        return [pattern for _, pattern in self._read_by(values, folder)]

    def stamps(self, tasks: Sequence[Task], scan: InputScan) -> list[str]:
        """How the files that local tasks read stand. A remote task reads checked copies."""
        known: dict[KeyVariation, str] = {}
        stamps, named = [], NamedFiles(self.files, is_first_look=False)
        for task in tasks:
            variation = self.key_variation(task.values, task.values["build"] or None, named)
            if variation not in known:
                read = () if self.remote else self._read_by(task.values, task.workdir)
                marks = [scan.stamp(task.workdir, pattern) for _, pattern in read]
                states = [named.state(task.workdir, name) for name in variation.named_files]
                known[variation] = fingerprint([*marks, *states])
            stamps.append(known[variation])
        return stamps
