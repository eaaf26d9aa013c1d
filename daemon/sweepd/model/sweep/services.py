"""Reads `[services]`: which stages use each one, and what can be wrong with its table."""

import re
from collections.abc import Iterator

from sweepd.model.base.templates import placeholders
from sweepd.model.sweep.keys import MAIN, Service, Stage, Sweep, Work, memory_slips

MAX_SERVICES = 20


def variable_names(service: str) -> tuple[str, str]:
    """The variables in which an item finds a service's host and its port."""
    stem = service.upper().replace("-", "_")
    return f"SWEEPD_{stem}_HOST", f"SWEEPD_{stem}_PORT"


def services_of(sweep: Sweep, stage: Stage) -> dict[str, Service]:
    """The services whose variables a table of `[stages]` names. `main` uses them all."""
    scripts = filter(None, [stage.script, stage.steps.before, stage.steps.after])
    words = set(
        re.findall(r"\w+", " ".join([*(stage.command or ()), *scripts, *stage.env.values()]))
    )
    return {
        name: service
        for name, service in sweep.services.items()
        if words.intersection(variable_names(name))
    }


def server_parameters(sweep: Sweep, name: str) -> list[str]:
    """The parameters in which the items of one server agree, as they do in their build."""
    steps = sweep.steps
    return list(dict.fromkeys([*steps.build_for, *steps.setup_for, *sweep.services[name].for_]))


def service_faults(sweep: Sweep) -> Iterator[str]:
    if len(sweep.services) > MAX_SERVICES:
        yield f"services: has more than the limit of {MAX_SERVICES}; start several in one script"
        return
    if sweep.services and sweep.suite:
        yield "services: cannot stand beside [suite]; start the server in steps.setup"
    owners: dict[str, str] = {}
    for name, service in sweep.services.items():
        key, (host, port) = f"services.{name}", variable_names(name)
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
            yield f"{key}: use up to 64 ASCII letters, digits, _ and -, a letter first"
        elif name in (MAIN, "build", "setup", "teardown", *sweep.stages):
            yield f"{key}: a stage or a step has that name; choose another"
        elif (owner := owners.setdefault(host, name)) != name:
            yield f"{key}: would share ${host} with services.{owner}; rename one"
        is_named = any(name in services_of(sweep, stage) for stage in sweep.stages.values())
        if not (sweep.has_main or is_named):
            yield f"{key}: no stage uses it; name ${host} or ${port} in one, if only in a comment"
        yield from (f"{key}.{fault}" for fault in _table_faults(service))
        yield from (f"{key}.{fault}" for fault in _unexpanded(service, ["SWEEPD_PORT"]))
        yield from (f"{key}: {fault}" for fault in _items_variables_in(service, sweep))
    variables = [each for name in sweep.services for each in variable_names(name)]
    yield from _unexpanded(sweep, variables)
    for name, stage in sweep.stages.items():
        yield from (f"stages.{name}.{fault}" for fault in _unexpanded(stage, variables))


def _unexpanded(table: Service | Work, variables: list[str]) -> Iterator[str]:
    """A program that is given such text for an address may well fall back on another server.

    A text with a space in it may be code for a shell, and so is let through.
    """
    texts = {"command": table.command or [], **{f"env.{n}": [v] for n, v in table.env.items()}}
    for key, words in texts.items():
        bare = " ".join(word for word in words if len(word.split()) == 1)
        for name in sorted(variables_in(bare).intersection(variables)):
            yield f"{key}: no shell reads this, so ${name} would stay as it is; use it in `script`"


def _items_variables_in(service: Service, sweep: Sweep) -> Iterator[str]:
    texts = [service.script, service.ready, *(service.command or ())]
    read = variables_in(" ".join(filter(None, texts)))
    for name in sweep.services:
        for variable in sorted(read.intersection(variable_names(name))):
            yield (
                f"only items get ${variable}; a server has its own port in $SWEEPD_PORT, and "
                "servers that talk to each other must be started by one script"
            )


def variables_in(text: str) -> set[str]:
    """The names that shell text reads, as in `$NAME` or `${NAME:-default}`."""
    return set(re.findall(r"\$\{?(\w+)", text))


def _table_faults(service: Service) -> Iterator[str]:
    if service.command is None and not service.script:
        yield 'command: is required; add `command = ["..."]` or `script = "..."`'
    if service.command is not None and service.script is not None:
        yield "script: cannot stand beside `command`; keep one of them"
    if service.ready is not None and not service.ready.strip():
        yield "ready: is empty; remove it to wait until the port accepts"
    for key, text in (("script", service.script), ("ready", service.ready)):
        for name in placeholders(text):
            fix = f'write "${"SWEEPD_BUILD" if name == "build" else name}"'
            yield f"{key}: ${{{{ {name} }}}} would turn a value into code; {fix}"
    yield from (f"resources.memory: {slip}" for slip in memory_slips(service.resources.memory))
