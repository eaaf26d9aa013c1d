"""The built-in parsers: one module for each tool, each with a `PARSER`."""

import importlib
import pkgutil

from sweepd.plugin import Parser, hookimpl


@hookimpl
def register_parsers() -> list[Parser]:
    tools = [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]
    return [importlib.import_module(f"{__name__}.{tool}").PARSER for tool in tools]
