"""A run's record is a fold over its events, by the one pure function `fold`."""

import copy
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from sweepd.model.base.errors import Conflict
from sweepd.model.base.tables import Table
from sweepd.model.base.values import FINAL_PHASES, PHASES, Json, Phase

Version = Annotated[int, Field(ge=0, lt=2**63)]


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _instant(text: str) -> str:
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo:
            return timestamp(moment)
    except (ValueError, OverflowError):
        pass
    raise ValueError('must be a time with its zone, like "2031-03-09T08:00:00Z"')


class LogLink(Table):
    name: str = ""
    uri: str


class Resource(Table):
    """One attempt at one item of the work."""

    index: Version = 0
    attempt: Version = 0
    external_id: str = ""
    phase: Phase | None = None
    cache_status: Literal[
        "disabled", "miss", "hit", "populated", "lookup_failure", "put_failure"
    ] = "disabled"
    logs: list[LogLink] = Field(default_factory=list)


class Metadata(Table):
    generated_name: str = ""
    plugin: str = ""
    instance_class: Literal["default", "interruptible"] = "default"
    resource_pools: list[str] = Field(default_factory=list)
    resources: list[Resource] = Field(default_factory=list)


class Failure(Table):
    code: str = ""
    message: str = ""


class Event(Table):
    phase: Phase
    phase_version: Version = 0
    """Must rise with each event in one phase."""
    occurred_at: Annotated[str, AfterValidator(_instant)]
    reason: str = ""
    logs: list[LogLink] = Field(default_factory=list)
    custom_info: Json = Field(default_factory=dict)
    """A JSON merge patch."""
    event_version: Version = 0
    metadata: Metadata | None = None
    output_uri: str | None = None
    output_data: Any = None
    error: Failure | None = None


def fold(record: Json | None, event: Event) -> Json:
    """The record after `event`. Raises `Conflict` for a duplicate, stale or late one."""
    if record is None:
        record = _blank(event.occurred_at)
    else:
        _admit(record, event)
        record = copy.deepcopy(record)
    record["phase"], record["phase_version"] = event.phase, event.phase_version
    if _seconds(record["updated_at"], event.occurred_at) > 0:
        record["updated_at"] = event.occurred_at
    if event.phase == "running" and record["started_at"] is None:
        record["started_at"] = event.occurred_at
    record["reason"] = event.reason or record["reason"]
    record["event_version"] = max(record["event_version"], event.event_version)
    record["logs"] = merge_links(record["logs"], event.logs)
    record["custom_info"] = merge_patch(record["custom_info"], event.custom_info)
    if event.metadata:
        record["metadata"] = _merge_metadata(record["metadata"], event.metadata)
    if event.phase in FINAL_PHASES:
        _conclude(record, event)
    return record


def _blank(created_at: str) -> Json:
    return {
        "created_at": created_at,
        "updated_at": created_at,
        **dict.fromkeys(("started_at", "duration_s", "output_uri", "output_data", "error")),
        "metadata": None,
        "reason": "",
        "logs": [],
        "custom_info": {},
        "event_version": 0,
    }


def _admit(record: Json, event: Event) -> None:
    phase = record["phase"]
    if event.phase == phase and event.phase_version <= record["phase_version"]:
        raise Conflict(f"{phase} is already recorded; raise phase_version with each change")
    if phase in FINAL_PHASES:
        raise Conflict(f"the run has already ended as {phase}")
    steps_back = PHASES.index(event.phase) < PHASES.index(phase)
    if steps_back and _seconds(record["updated_at"], event.occurred_at) <= 0:
        raise Conflict(f"this {event.phase} event is older than the recorded {phase} one")


def _conclude(record: Json, event: Event) -> None:
    if record["started_at"]:
        record["duration_s"] = max(0.0, _seconds(record["started_at"], event.occurred_at))
    if event.output_uri:
        record["output_uri"] = event.output_uri
    elif event.output_data is not None:
        record["output_data"] = event.output_data
    elif event.error:
        record["error"] = event.error.model_dump()


def _seconds(start: str, end: str) -> float:
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def merge_links(old: list[Json], new: list[LogLink]) -> list[Json]:
    """The new links, then each old one whose address and name they do not reuse."""
    uris, names = {link.uri for link in new}, {link.name for link in new} - {""}
    kept = [link for link in old if link["uri"] not in uris and link["name"] not in names]
    return [link.model_dump() for link in new] + kept


def merge_patch(target: object, patch: Json) -> Json:
    """RFC 7386: objects merge, null deletes, anything else replaces."""
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value) if isinstance(value, dict) else value
    return merged


def _merge_metadata(old: Json | None, new: Metadata) -> Json:
    merged = old or Metadata().model_dump()
    merged |= _said(new, but="resources")
    resources = {(entry["index"], entry["attempt"]): entry for entry in merged["resources"]}
    for resource in new.resources:
        entry = resources.setdefault((resource.index, resource.attempt), Resource().model_dump())
        entry |= _said(resource, but="logs")
        entry["logs"] = merge_links(entry["logs"], resource.logs)
    merged["resources"] = [resources[key] for key in sorted(resources)]
    return merged


def _said(part: Table, but: str) -> Json:
    """A default value says nothing, so it never replaces what is known."""
    return part.model_dump(exclude_defaults=True, exclude={but})
