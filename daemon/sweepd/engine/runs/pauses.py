"""What the planning of a stage's items may have to wait for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from sweepd.engine.runs.context import StageContext
from sweepd.engine.runs.needs import Upstream
from sweepd.engine.runs.tasks import JobTemplate
from sweepd.model.run.definition import Variant
from sweepd.model.run.sample import Planned
from sweepd.model.sweep.axes import Axis


class Prerequisites(NamedTuple):
    """The steps and the pins that some items need before they can be given keys and rows."""

    variants: list[Variant]
    to_pin: dict[str, JobTemplate]


def prerequisites_of(context: StageContext, planned: Sequence[Planned]) -> Prerequisites:
    tasks = context.tasks
    distinct = planned if tasks.varies_in_shape else planned[:1]
    if context.run.stopping.is_set():
        distinct = []
    templates = [tasks.template(item.params, item.build) for item in distinct]
    to_pin = {key: each for each in templates if (key := each.limits.pin_key) is not None}
    variants = dict.fromkeys(tasks.variant(item.params, item.build) for item in planned)
    return Prerequisites(list(variants), to_pin)


@dataclass(frozen=True)
class AwaitsSteps:
    """Planning can go on once these variants are built, and set up unless `builds_only`."""

    variants: list[Variant]
    builds_only: bool
    may_fail: bool = False


@dataclass(frozen=True)
class AwaitsItem:
    """Planning can go on once this item has ended."""

    item_id: int


@dataclass(frozen=True)
class AwaitsVerdict:
    """Planning can go on once it is known whether this stage may have the failures that it has."""

    upstream: Upstream


@dataclass(frozen=True)
class Reading:
    """An axis has been read. Planning can go on once this is stored."""

    axis: Axis
    after: str
    number: int
    warnings: list[str]


Pause: TypeAlias = Prerequisites | AwaitsSteps | AwaitsItem | AwaitsVerdict | Reading
