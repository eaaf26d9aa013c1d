"""What an item's first task resolved, which then binds its later tasks.

Each pin is kept with the request that it answered. Pins can come from an earlier run, and must
not override a version or dimension that the sweep has changed since.
"""

import json
import math
import re

from sweepd.plugin import Json
from sweepd_plugins.executors.swarming import CipdPackage, SwarmingSettings
from sweepd_plugins.executors.swarming.api import Package, TaskResult
from sweepd_plugins.executors.swarming.rules import MAX_COMBINATIONS, is_ref

_WITH_A_SHELL = "Linux|Mac"


def learns_pins(settings: SwarmingSettings) -> bool:
    return bool(settings.cipd_packages or settings.snapshot_dimensions)


def refs(settings: SwarmingSettings) -> str:
    """Return the packages, if any, whose version can come to name another instance."""
    return ", ".join(
        f"{each.name} {each.version}" for each in settings.cipd_packages if is_ref(each.version)
    )


def learn(settings: SwarmingSettings, pool: str, result: TaskResult) -> Json | None:
    """Return the pins in a result, or None unless it settles all, so that a later one may."""
    # Retries that were bound to a dead bot could never run.
    bot_is_gone = result.state == "BOT_DIED" and "id" in settings.snapshot_dimensions
    if not learns_pins(settings) or not result.bot_dimensions or bot_is_gone:
        return None
    if (packages := _installed(settings.cipd_packages, result)) is None:
        return None
    # The bot's values come sorted as text, so none is known to be the most specific: keep all.
    dimensions = {
        dimension.key: [value for value in dimension.value if "|" not in value]
        for dimension in result.bot_dimensions
        if dimension.key in settings.snapshot_dimensions
    }
    return {"asked": _bots_asked(settings, pool), "dimensions": dimensions, "packages": packages}


def bound_dimensions(settings: SwarmingSettings, pool: str, pins: Json) -> dict[str, list[str]]:
    dimensions = _bots_asked(settings, pool) | _snapshot(settings, pool, pins)
    return _off_windows(dimensions) | dimensions


def why_no_bot(settings: SwarmingSettings, pool: str, pins: Json) -> str:
    """Return what a task asked of its bot that the sweep file does not show."""
    if snapshot := _snapshot(settings, pool, pins):
        held = ", ".join(f"{key} = {json.dumps(values)}" for key, values in snapshot.items())
        return (
            f"; swarming.snapshot_dimensions holds it to an earlier result's {held}. If the bots "
            "have changed for good, write their new value in swarming.dimensions, which drops that"
        )
    if _off_windows(_bots_asked(settings, pool)):
        return f'; with no `os` in swarming.dimensions, it asked for os = "{_WITH_A_SHELL}"'
    return ""


def _snapshot(settings: SwarmingSettings, pool: str, pins: Json) -> dict[str, list[str]]:
    if pins.get("asked") != _bots_asked(settings, pool):
        return {}
    found = {key: pins["dimensions"].get(key) for key in settings.snapshot_dimensions}
    return {key: values for key, values in found.items() if values}


def _off_windows(dimensions: dict[str, list[str]]) -> dict[str, list[str]]:
    """Ask for the systems that can run the launcher, since a dimension cannot say "not"."""
    ways = math.prod(value.count("|") + 1 for values in dimensions.values() for value in values)
    if dimensions.keys() & {"os", "id"} or 2 * ways > MAX_COMBINATIONS:
        return {}
    return {"os": [_WITH_A_SHELL]}


def bound_packages(settings: SwarmingSettings, pool: str, pins: Json) -> list[CipdPackage]:
    # A name like tool/${platform} was resolved for the bots that were asked for then.
    same_bots = pins.get("asked") == _bots_asked(settings, pool)
    resolved = pins.get("packages", {})
    return [
        package.model_copy(update=resolved.get(_key(package)))
        if same_bots or "${" not in package.name
        else package
        for package in settings.cipd_packages
    ]


def _bots_asked(settings: SwarmingSettings, pool: str) -> dict[str, list[str]]:
    return {"pool": [pool], **settings.dimensions}


def _key(package: CipdPackage) -> str:
    return f"{package.path}:{package.name}@{package.version}"


def _installed(asked: list[CipdPackage], result: TaskResult) -> Json | None:
    """Return the pins of the packages asked for. The pool's own would clash if sent back."""
    unclaimed = list(result.cipd_pins.packages)
    resolved = {}
    # Exact names go first, so that a pattern does not take their pins.
    for package in sorted(asked, key=lambda package: "${" in package.name):
        pin = next((pin for pin in unclaimed if _answers(pin, package)), None)
        if pin is None:
            return None
        unclaimed.remove(pin)
        resolved[_key(package)] = {"name": pin.package_name, "version": pin.version}
    return resolved


def _answers(pin: Package, package: CipdPackage) -> bool:
    pattern = "[^/]+".join(map(re.escape, re.split(r"\$\{\w+\}", package.name)))
    return (pin.path or ".") == package.path and bool(re.fullmatch(pattern, pin.package_name))
