"""Reads a sweep file, and checks what its keys say taken together."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import get_type_hints

from sweepd.model.base.errors import Refused, suggestion
from sweepd.model.base.files import parse_toml
from sweepd.model.base.masking import hide_logins, login_of
from sweepd.model.base.stored import from_stored, to_stored
from sweepd.model.base.tables import validate
from sweepd.model.base.templates import placeholders, render
from sweepd.model.base.values import Json, check_keys
from sweepd.model.metrics.measures import INSTRUCTIONS
from sweepd.model.metrics.rules import BUILT_IN_METRICS, Selector
from sweepd.model.sweep.cache_key import IGNORABLE_PARTS
from sweepd.model.sweep.keys import MAIN, Sweep, memory_slips
from sweepd.model.sweep.services import service_faults
from sweepd.model.sweep.stages import as_sweep, graph_faults, spell_out
from sweepd.model.sweep.suite import spell_out_suite, suite_faults

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RUN_FOR = {"steps.build": "build_for", "steps.setup": "setup_for", "steps.teardown": "setup_for"}
_OURS = re.compile(r"SWEEPD_.*|TMPDIR")
_STEERS_A_PROCESS = re.compile(
    r"(LD|DYLD|BASH|GIT|LC|MALLOC)_.*|PYTHON(PATH|HOME|STARTUP|INSPECT)|PERL5?(LIB|OPT)|PS[0-4]"
    r"|PATH|HOME|IFS|ENV|CDPATH|GLOBIGNORE|SHELL|SHELLOPTS|BASH|BASHOPTS|BASHPID|SHLVL|PWD|OLDPWD"
    r"|UID|EUID|PPID|GROUPS|RANDOM|SECONDS|LINENO|OPTIND|PROMPT_COMMAND|NODE_OPTIONS|RUBY(OPT|LIB)"
    r"|JAVA_TOOL_OPTIONS|GCONV_PATH|GLIBC_TUNABLES|_"
)


@dataclass(frozen=True)
class SweepFile:
    path: str
    text: str
    name: str
    sweep: Sweep
    settings: dict[str, Json]
    """Executors' own tables by type, with placeholders still in them."""
    stage_settings: dict[str, dict[str, Json]] = field(default_factory=dict)
    """The same for each stage."""
    stage: str = MAIN
    """The stage that `sweep` stands for, or `services.NAME`."""

    def for_stage(self, name: str) -> "SweepFile":
        """The file as it would be if that stage were its only one."""
        sweep = as_sweep(self.sweep, self.sweep.stages[name])
        settings = self.settings | self.stage_settings[name]
        return SweepFile(self.path, self.text, self.name, sweep, settings, stage=name)

    @property
    def table(self) -> list[str]:
        """The keys that lead to the stage's table."""
        if self.stage == MAIN:
            return []
        return self.stage.split(".") if "." in self.stage else ["stages", self.stage]

    @property
    def own_name(self) -> str:
        """What the file calls itself. `name` differs from it where another sweep has that."""
        return Path(self.path).stem if self.sweep.name is None else self.sweep.name

    def refuse(self, faults: Iterable[str]) -> None:
        if lines := [f"{self.path}: {'.'.join([*self.table, fault])}" for fault in faults]:
            raise Refused("\n".join(lines))

    @property
    def stored_text(self) -> str:
        """With no login in the URL of `[source]`."""
        url = self.sweep.source.git if self.sweep.source else ""
        if not login_of(url):
            return self.text
        # If the file spells it with escapes, every URL has to be treated.
        return (
            self.text.replace(url, hide_logins(url)) if url in self.text else hide_logins(self.text)
        )

    def to_json(self) -> Json:
        stored = {name: to_stored(value) for name, value in vars(self).items()}
        if self.sweep.source:
            stored["sweep"]["source"]["git"] = hide_logins(self.sweep.source.git)
        return stored | {"text": self.stored_text}

    @classmethod
    def from_json(cls, stored: Json) -> "SweepFile":
        kinds = get_type_hints(cls)
        check_keys(stored, kinds, "file.")
        file = cls(
            **{
                name: from_stored(kind, stored[name], name)
                for name, kind in kinds.items()
                if name in stored or name not in ("stage_settings", "stage")
            }
        )
        return _as_released(file)

    @staticmethod
    def from_stored_text(stored: Json) -> "SweepFile":
        """The first release stored only the text. What its keys say together was checked then."""
        check_keys(stored, ("text", "path", "executor_types"), "file.")
        return _as_released(_read_keys(stored["text"], stored["path"], stored["executor_types"]))


def _as_released(file: SweepFile) -> SweepFile:
    """A run that was stored before `source.send` existed goes on as it began, with no checkout.

    Its remote items count on a folder of their own, and its executor may have no room for more.
    """
    source = file.sweep.source
    if source is None or "send" in source.model_fields_set:
        return file
    unsent = source.model_copy(update={"send": False})
    return replace(file, sweep=file.sweep.model_copy(update={"source": unsent}))


def load_sweep(text: str, path: str, executor_types: Collection[str]) -> SweepFile:
    file = _read_keys(text, path, executor_types)
    file.refuse([*_whole_faults(file), *graph_faults(file.sweep), *suite_faults(file.sweep)])
    file.refuse(service_faults(file.sweep))
    for each in (file, *map(file.for_stage, file.sweep.stages)):
        each.refuse(_faults(each))
    return file


def _read_keys(text: str, path: str, executor_types: Collection[str]) -> SweepFile:
    data = parse_toml(text, path)
    settings = {name: data.pop(name) for name in executor_types if name in data}
    known = [*Sweep.model_fields, *executor_types]
    if unknown := [key for key in data if key not in known]:
        faults = (f"{path}: {key}: unknown key; {suggestion(key, known)}" for key in unknown)
        raise Refused("\n".join(faults))
    stage_settings = spell_out(data, executor_types)
    spell_out_suite(data)
    commands = {"command": data.get("command")}
    commands |= {f"stages.{n}.command": data["stages"][n].get("command") for n in stage_settings}
    for key, command in commands.items():
        if isinstance(command, str):
            fix = 'write a list like ["ls", "-l"], or use `script` for shell text'
            raise Refused(f"{path}: {key}: is not split by a shell; {fix}")
    sweep = validate(Sweep, data, path)
    name = Path(path).stem if sweep.name is None else sweep.name
    return SweepFile(path, text, name, sweep, settings, stage_settings)


def _whole_faults(file: SweepFile) -> Iterator[str]:
    if not re.fullmatch(r"[^\x00-\x1f\x7f/\ud800-\udfff]{1,100}", file.name) or file.name[0] == ".":
        yield "name: use 1 to 100 characters, with no slash and no dot in front"


def _faults(file: SweepFile) -> Iterator[str]:
    """The faults of one stage."""
    sweep = file.sweep
    for table, settings in file.settings.items():
        if not isinstance(settings, dict):
            yield f"{table}: must be a table"
    if sweep.command is not None and sweep.script is not None:
        yield "script: cannot stand beside `command`; keep one of them"
    if sweep.command and not sweep.command[0]:
        yield "command: its first argument is empty; name a program"
    if sweep.shell and sweep.script is None:
        yield "shell: only applies to `script`; remove it"
    if sweep.min_successes is not None and sweep.min_success_ratio is not None:
        yield "min_success_ratio: cannot stand beside `min_successes`; keep one of them"
    if sweep.race and not sweep.candidates:
        yield "race: needs [candidates] to choose between; add them"
    if sweep.tune and (sweep.race or sweep.candidates):
        yield "tune: picks its own candidates; move [candidates] into [tune.space], and drop [race]"
    if not sweep.source and sweep.history.checks(has_source=False):
        key = "bisect" if sweep.history.bisect else "confirm"
        yield f"history.{key}: needs [source], to know the commits; add it"
    if sweep.discard_output and sweep.parser and not sweep.parser_file:
        yield "discard_output: drops what the parser reads; remove it, or set `parser_file`"
    if sweep.parser_file and not sweep.parser:
        yield "parser_file: needs `parser`; add it"
    if sweep.publish and not re.match(r"s3://[^/]+", sweep.publish):
        yield 'publish: write a prefix like "s3://bucket/prefix/${{ name }}/"'
    if sweep.publish and not (sweep.outputs or sweep.optional_outputs):
        yield "publish: has nothing to copy; list the files in `outputs`"
    for part in sweep.cache.ignore if sweep.cache else ():
        if part not in IGNORABLE_PARTS:
            yield f"cache.ignore: {part!r} cannot be ignored; {suggestion(part, IGNORABLE_PARTS)}"
    yield from _memory_faults(sweep)
    yield from _objective_faults(sweep)
    yield from _script_faults(sweep)
    yield from _output_faults(sweep)


def _memory_faults(sweep: Sweep) -> Iterator[str]:
    yield from (f"resources.memory: {slip}" for slip in memory_slips(sweep.resources.memory))
    if sweep.retry.memory_factor > 1 and not sweep.resources.memory:
        yield 'retry.memory_factor: has nothing to multiply; add `resources.memory = "1GiB"`'
    if sweep.retry.memory_factor > 1 and not sweep.retry.out_of_memory:
        yield "retry.memory_factor: applies to retries; add `retry.out_of_memory = 2`"


def _objective_faults(sweep: Sweep) -> Iterator[str]:
    if not sweep.objectives and sweep.ranks and len(sweep.metrics) > 1:
        yield f"objective: say which metric ranks; use one of: {', '.join(sweep.metrics)}"
    known = [*sweep.metrics, *BUILT_IN_METRICS, INSTRUCTIONS]
    for text in sweep.objectives:
        try:
            name = Selector.parse(text).name
        except Refused as error:
            yield f"objective: {error}"
            continue
        if not (sweep.parser or sweep.suite) and name not in known:
            yield f"objective: there is no metric {name!r}; {suggestion(name, known)}"


def _script_faults(sweep: Sweep) -> Iterator[str]:
    steps = sweep.steps
    if steps.build_for and not (steps.build or sweep.suite):
        yield "steps.build_for: needs `build`; add it"
    if steps.setup_for and not (steps.setup or steps.teardown):
        yield "steps.setup_for: needs `setup` or `teardown`; add one"
    scripts = {f"steps.{name}": text for name, text in steps if isinstance(text, str)}
    for key, text in {"script": sweep.script, **scripts}.items():
        for name in placeholders(text):
            fix = f'write "${"SWEEPD_BUILD" if name == "build" else name}"'
            list_key = _RUN_FOR.get(key)
            is_given = name in ("build", *sweep.vars, *steps.build_for)
            if list_key and not (is_given or name in getattr(steps, list_key)):
                fix += f', and add `{list_key} = ["{name}"]` to [steps]'
            yield f"{key}: ${{{{ {name} }}}} would turn a value into code; {fix}"


def _output_faults(sweep: Sweep) -> Iterator[str]:
    lists = {"outputs": sweep.outputs, "optional_outputs": sweep.optional_outputs}
    for key, patterns in lists.items():
        for pattern in patterns:
            path = PurePosixPath(pattern)
            if path.is_absolute() or ".." in path.parts or not path.parts:
                yield f"{key}: {pattern!r} is not inside $SWEEPD_OUT; write a relative pattern"
            if any(placeholders(pattern)):
                yield f"{key}: placeholders are not filled here; use a wildcard"


def name_faults(file: SweepFile, parameters: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Check all variables and placeholders, given each parameter's key and name."""
    sweep = file.sweep
    values = [*parameters, *((f"vars.{name}", name) for name in sweep.vars)]
    others = [(f"env.{name}", name) for name in sweep.env]
    others += [(f"secrets.{name}", name) for name in sweep.secrets]
    seen: dict[str, str] = {}
    for key, name in values + others:
        if not _IDENTIFIER.fullmatch(name):
            yield f"{key}: {name!r} cannot be a variable; use ASCII letters, digits and _"
        elif _OURS.fullmatch(name) or (name == "build" and (key, name) in values):
            yield f"{key}: sweepd sets {name} itself; choose another name"
        elif (key, name) in values and _STEERS_A_PROCESS.fullmatch(name):
            yield f"{key}: {name} would steer the process; choose another name, or use [env]"
        elif name in seen:
            yield f"{key}: the name {name} is taken by {seen[name]}; rename one"
        seen[name] = key
    known = dict.fromkeys([*(name for _, name in values), "build"], "")
    keys = ("command", "env", "image", "inputs", "locks", "publish")
    templates = {key: getattr(sweep, key) for key in keys} | file.settings
    templates |= {f"resources.{key}": amount for key, amount in sweep.resources}
    for key, template in templates.items():
        try:
            render(template, known)
        except Refused as error:
            yield f"{key}: {error}"
