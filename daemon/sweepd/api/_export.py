"""What `sweepd export` reads. The manual describes the columns that these keys become."""

from typing import TypeAlias

from typing_extensions import TypedDict

from sweepd.model.base.values import Phase

Figure: TypeAlias = tuple[str, str, float, str, str | None]
"""A metric's name, its labels as JSON, its value, its unit and the host that measured it."""


class ExportPart(TypedDict):
    """One run, or all that was imported into one sweep. An export replaces a part as a whole."""

    sweep: str
    run: int | None
    """Null for imported history."""
    nonce: str | None
    """Tells apart runs that got one id from a restored backup. Null if only history is left."""
    version: str | None
    """It changes when the part's rows do. Null while the run is under way."""


class ExportedBuild(TypedDict):
    sweep: str
    build: str
    position: int | None
    name: str | None
    subject: str | None
    committed_at: str | None


class ExportContents(TypedDict):
    daemon: str
    """It is the same for the life of the state folder, and in its backups."""
    parts: list[ExportPart]
    builds: list[ExportedBuild]


class ExportedRun(TypedDict):
    id: int
    sweep: str
    kind: str
    build: str | None
    executor: str | None
    settings: str
    phase: Phase
    reason: str
    verdict: str | None
    origin: str
    parent: int | None
    created_at: str
    ended_at: str | None


class ExportedItem(TypedDict):
    """An item with its figures. For history, `item` is null and only the figures are exported."""

    stage: str
    item: int | None
    build: str | None
    params: str
    repetition: int | None
    phase: Phase
    reason: str
    cached: bool
    attempts: int
    exit_code: int | None
    executor: str | None
    settings: str
    host: str | None
    started_at: str | None
    ended_at: str | None
    output: str | None
    figures: list[Figure]


class ExportPage(TypedDict):
    kind: str
    """The run's kind, or `history`."""
    runs: list[ExportedRun]
    """The run itself, on its first page. So are its `builds`."""
    builds: list[ExportedBuild]
    items: list[ExportedItem]
    next: str | None
    """The `after` of the next page, if there is one."""
