"""Refuses the services that a run's stages or its executor could not serve."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Container, Iterator

from sweepd.engine.runs.folders import RunFolders
from sweepd.engine.runs.server_tasks import BESIDE, ServerTasks, lack_in
from sweepd.engine.runs.tasks import TaskFactory
from sweepd.engine.services.backends import Backend
from sweepd.model.base.errors import suggestion
from sweepd.model.base.templates import placeholders
from sweepd.model.run.definition import Definition
from sweepd.model.run.plan import plan_services, plan_stages
from sweepd.model.sweep.file import name_faults
from sweepd.model.sweep.mentions import command_texts
from sweepd.model.sweep.services import server_parameters, variables_in
from sweepd.plugin import Limits

NO_DUET = "a duet judges only the items' own CPU time, and so would miss a change in a server"


def check_services(definition: Definition, backend_named: Callable[[str], Backend]) -> None:
    if not definition.sweep.services:
        return
    if definition.is_duet:
        definition.file.refuse([f"services: {NO_DUET}; drop the duet"])
    planned = plan_stages(definition)
    for name, stage in plan_services(definition, planned).items():
        own, backend = stage.definition, backend_named(stage.definition.executor)
        users = [s.definition for s in planned.values() if name in s.definition.sweep.services]
        for user in users:
            own.file.refuse(_user_faults(own, user))
            own.file.refuse(_parameter_faults(own, user, name, backend))
        own.file.refuse(_handing_faults(own, name, planned))
        keyed = [("for", parameter) for parameter in server_parameters(own.sweep, name)]
        own.file.refuse(name_faults(dataclasses.replace(own.file, settings={}), keyed))
        for user in users:
            _check_executor(own, user, name, backend)


def _user_faults(own: Definition, user: Definition) -> Iterator[str]:
    if (user.executor, user.file.settings) != (own.executor, own.file.settings):
        yield (
            f"executor: stage {user.file.stage} uses the service, but has another executor or "
            "other settings than its other items; give them the same"
        )


def _handing_faults(own: Definition, name: str, stages: Container[str]) -> Iterator[str]:
    text = " ".join([*command_texts(own.sweep), own.sweep.services[name].ready or ""])
    for stage in dict.fromkeys(re.findall(r"""\$\{?SWEEPD_IN\b[}"']*/?([\w-]*)""", text)):
        if stage in stages and stage not in own.sweep.needs:
            yield (
                f"for: the server would not get $SWEEPD_IN/{stage}; have each stage that uses the "
                f"service need {stage}, by no `glob`, and add the parameters that the two share"
            )


def _parameter_faults(
    own: Definition, user: Definition, name: str, backend: Backend
) -> Iterator[str]:
    axes, service = user.matrix + user.candidates, own.sweep.services[name]
    if not all(axis.names for axis in axes):
        return  # a CSV that is read later has yet to name its columns
    names = [each for axis in axes for each in axis.names]
    names += user.sweep.tune.space if user.sweep.tune else ()
    given = server_parameters(own.sweep, name)
    for missing in (each for each in given if each not in names):
        fix = suggestion(missing, names)
        yield f"for: {missing!r} is not a parameter of stage {user.file.stage}; {fix}"
    image = own.sweep.image if backend.executor.remote else None
    settings = own.file.settings.get(backend.type.name, {})
    used = {*placeholders([service.command, service.env, image, dict(service.resources), settings])}
    for script in filter(None, [service.script, service.ready, *(service.command or ())]):
        assigned = set(re.findall(r'\b(\w+)=(?!"?\$\{?\1\b)', script))
        read = variables_in(script) - assigned - service.env.keys()
        used |= {*read, *placeholders([user.sweep.env.get(each, "") for each in read])}
    for lacking in sorted(used.intersection(names).difference(given)):
        yield f'for: it depends on {lacking}, but is not run for each value; add "{lacking}"'


def _check_executor(own: Definition, user: Definition, name: str, backend: Backend) -> None:
    folders = RunFolders(own, own.folder, own.folder)
    items = TaskFactory(user, lambda: backend, folders)
    servers = ServerTasks(own, lambda: backend, folders)
    if user.late_axes and items.varies_in_shape:
        return  # an unread axis fills a placeholder, so the run checks this
    for params in itertools.islice(user.sample_points(), 1):
        limits = items.template(params, own.options.build).limits
        own.file.refuse(_executor_faults(own, user, name, limits))
        if not (user.late_axes and servers.varies_in_shape):
            servers.template(params, own.options.build)


def _executor_faults(own: Definition, user: Definition, name: str, limits: Limits) -> Iterator[str]:
    service, executor = own.sweep.services[name], f"the executor {own.executor!r}"
    if fault := lack_in(limits, service, own.executor):
        yield fault
    elif user.sweep.exclusive and limits.isolates and BESIDE in limits.offers and not service.apart:
        yield f"apart: {executor} gives an `exclusive` item a whole node; set `apart = true`"
    may_move = service.image not in (None, user.sweep.image) and "@sha256:" not in str(
        service.image
    )
    if user.sweep.cache and limits.pin_key is not None and may_move:
        yield "image: a tag can move under cached results; add its @sha256: digest, or drop `cache`"
