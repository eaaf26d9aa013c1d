"""Prints what the sweepd of this interpreter offers, as JSON.

Every release runs this same file, so it finds things by their public names, not by module.
"""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import typing
from importlib.metadata import entry_points

import click
import pydantic

import sweepd.model
import sweepd.plugin
import sweepd.testing
import sweepd.testing.tuner

PYTEST_FIXTURES = {"self", "request", "tmp_path", "tmp_path_factory", "monkeypatch", "caplog"}


def modules_of(package):
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    return [importlib.import_module(module.name) for module in found]


def plain(value):
    """A default, unless it is an object whose text would differ between processes."""
    return repr(value) if isinstance(value, str | bytes | int | float | tuple | None) else "object"


def commands():
    [script] = entry_points(group="console_scripts", name="sweepd")
    members = vars(importlib.import_module(script.module)).values()
    root = next(member for member in members if isinstance(member, click.Group))
    return dict(commands_under(root, "sweepd"))


def commands_under(command, name):
    context = click.Context(command)
    flags, arguments = {}, []
    for parameter in command.params:
        facts = {
            "required": parameter.required,
            "many": parameter.multiple or parameter.nargs == -1,
            "choices": list(getattr(parameter.type, "choices", ())),
            "default": plain(parameter.default),
        }
        if isinstance(parameter, click.Argument):
            arguments.append(facts)
        elif not parameter.hidden:
            spellings = parameter.opts + parameter.secondary_opts
            flags |= dict.fromkeys(spellings, facts | {"is_flag": parameter.is_flag})
    yield name, {"flags": flags, "arguments": arguments}
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from commands_under(command.get_command(context, child), f"{name} {child}")


def config_schemas():
    models = {name: each for m in modules_of(sweepd.model) for name, each in vars(m).items()}
    tables = {"config": models["Config"], "storage": models["StorageBasics"]}
    for entry in entry_points(group="sweepd"):
        for hook, register in inspect.getmembers(entry.load()):
            for kind in register() if hook.startswith("register_") else ():
                if hasattr(kind, "config"):
                    tables[f"{hook.removeprefix('register_')}.{kind.name}"] = kind.config
    return {name: table.model_json_schema() for name, table in tables.items()}


def signature(function):
    return [
        {
            "name": each.name,
            "kind": each.kind.name,
            "default": None if each.default is each.empty else plain(each.default),
        }
        for each in inspect.signature(function).parameters.values()
    ]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("sweepd")


def fixtures_needed(suite):
    """Those that a plugin's author must supply."""
    asked = set()
    for name, member in inspect.getmembers(suite, callable):
        if name.startswith("test_") or "fixture" in type(member).__name__.lower():
            marks = getattr(member, "pytestmark", ())
            given = ",".join(str(mark.args[0]) for mark in marks if mark.name == "parametrize")
            asked |= {each for each in inspect.signature(member).parameters if each not in given}
    return asked - set(dir(suite)) - PYTEST_FIXTURES


def describe_class(kind):
    members = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        members |= dict.fromkeys(inspect.get_annotations(base)) | vars(base)
    facts = {
        "members": {
            name: describe(getattr(kind, name, None))
            for name in members
            if not name.startswith(("_", "test_", "model_"))
        },
        "bases": [
            base.__name__
            for base in kind.__mro__[1:]
            if base.__module__ == "builtins" or base.__name__ in sweepd.plugin.__all__
        ],
        "demands": sorted({*getattr(kind, "__abstractmethods__", ()), *fixtures_needed(kind)}),
        "is_frozen": dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen,
    }
    if issubclass(kind, pydantic.BaseModel):
        facts["schema"] = kind.model_json_schema()
    elif inspect.isfunction(kind.__init__) and is_ours(kind.__init__):
        facts["signature"] = signature(kind)
    return facts


def describe(thing):
    if typing.get_origin(thing) is typing.Literal:
        return {"values": list(typing.get_args(thing))}
    if inspect.isclass(thing) and is_ours(thing):
        return describe_class(thing)
    if inspect.isroutine(thing) and is_ours(thing):
        return {"signature": signature(thing)}
    return {}


def python_names():
    found = {
        f"{package.__name__}.{name}": describe(getattr(package, name))
        for package in (sweepd.plugin, sweepd.testing)
        for name in package.__all__
    }
    # The manual shows these two by a longer path.
    if launcher := getattr(sweepd.plugin, "launcher", None):  # the first release has none
        found["sweepd.plugin.launcher.OFFERS"] = {"values": list(launcher.OFFERS)}
    found["sweepd.testing.tuner.TunerContract"] = describe(sweepd.testing.tuner.TunerContract)
    return found


if __name__ == "__main__":
    offered = {"commands": commands(), "config": config_schemas(), "python": python_names()}
    print(json.dumps(offered | {"home": sweepd.__path__[0]}))
