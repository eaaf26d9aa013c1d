"""The config, validated against the installed plugins."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from sweepd.engine.services.plugins import Catalog, installed_plugins
from sweepd.model.base.errors import Refused
from sweepd.model.base.tables import Table, validate
from sweepd.model.base.values import Json
from sweepd.model.config.keys import Config, ForgeBasics, StorageBasics
from sweepd.model.config.places import ConfigFile
from sweepd.plugin import ExecutorType, ForgeType, ReporterType, StorageType

T = TypeVar("T")


@dataclass(frozen=True)
class Choice(Generic[T]):
    """A plugin's type, with the table that configures it."""

    type: T
    config: Table


@dataclass(frozen=True)
class ForgeChoice(Choice[ForgeType]):
    approvers: frozenset[str]
    """The names are in lower case, since forges ignore case."""


@dataclass(frozen=True)
class Settings:
    file: ConfigFile
    config: Config
    state_dir: Path
    sweeps_dir: Path | None
    executors: dict[str, Choice[ExecutorType]]
    storage: Choice[StorageType]
    inline_limit: int
    reporters: dict[str, Choice[ReporterType]]
    forges: dict[str, ForgeChoice]


def choose(catalog: Catalog[Any], table: Json, file: str, *under: str) -> Choice[Any]:
    """Validate a table whose `type` names a plugin."""
    keys = dict(table)
    try:
        if not isinstance(name := keys.pop("type", None), str):
            raise Refused(f"is required; use one of: {', '.join(sorted(catalog.items))}")
        chosen = catalog.get(name)
    except Refused as error:
        raise Refused(f"{file}: {'.'.join(under)}.type: {error}") from None
    return Choice(chosen, validate(chosen.config, keys, file, under))


def _choose_forge(table: Json, file: str, name: str) -> ForgeChoice:
    keys = dict(table)
    shared = {key: keys.pop(key) for key in ForgeBasics.model_fields if key in keys}
    basics = validate(ForgeBasics, shared, file, ["forges", name])
    choice = choose(installed_plugins().forges, keys, file, "forges", name)
    approvers = frozenset(each.removeprefix("@").lower() for each in basics.approvers)
    return ForgeChoice(choice.type, choice.config, approvers)


def load_settings(file: ConfigFile) -> Settings:
    plugins, name = installed_plugins(), str(file.path or "config.toml")
    config = validate(Config, file.data, name)
    # Steps run on the daemon's host whatever the executor, so `local` is always there.
    tables = config.executors | {"local": {"type": "local"} | config.executors.get("local", {})}
    if tables["local"]["type"] != "local":
        raise Refused(
            f'{name}: executors.local.type: must be "local"; correct it, or rename the executor'
        )
    storage = dict(config.storage)
    shared = {key: storage.pop(key) for key in StorageBasics.model_fields if key in storage}
    basics = validate(StorageBasics, shared, name, ["storage"])
    return Settings(
        file=file,
        config=config,
        state_dir=file.state_dir,
        sweeps_dir=file.resolve(config.sweeps_dir) if config.sweeps_dir else None,
        executors={
            key: choose(plugins.executors, table, name, "executors", key)
            for key, table in tables.items()
        },
        storage=choose(plugins.storage, {**storage, "type": basics.type}, name, "storage"),
        inline_limit=basics.inline_limit,
        reporters={
            key: choose(plugins.reporters, table, name, "reporters", key)
            for key, table in config.reporters.items()
        },
        forges={key: _choose_forge(table, name, key) for key, table in config.forges.items()},
    )
