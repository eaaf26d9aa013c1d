"""The built-in parsers: one module for each tool, each with a `PARSER`."""

import importlib
import pkgutil

from sweepd.plugin import Parser, hookimpl


@hookimpl
def register_parsers() -> list[Parser]:
    found = pkgutil.walk_packages(__path__, f"{__name__}.")
    tools = [module.name for module in found if not module.ispkg and "._" not in module.name]
    parsers = (importlib.import_module(tool).PARSER for tool in tools)
    return sorted(parsers, key=lambda parser: parser.name)
