"""On a worker: axes whose files a step makes."""

import dataclasses
from collections.abc import Iterator

from sweepd.engine.runs import publish
from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.strategies import strategy_for
from sweepd.engine.services.inputs import S3, AxisReader
from sweepd.model.base.errors import Refused
from sweepd.model.run.definition import Definition
from sweepd.model.run.faults import definition_faults
from sweepd.model.run.steps import Variant
from sweepd.model.sweep.axes import Axis, read_axis_again


def _read(context: RunContext, variant: Variant, axis: Axis) -> Axis:
    sweep, built = context.sweep, variant.narrowed(context.sweep.steps.build_for)
    folders, storage = context.folders, context.services.blobs.storage
    files = AxisReader(
        folders.workdir(built),
        context.definition.folder,
        storage,
        folders.built(built),
        is_confined=context.definition.is_sandboxed,
    )
    table, _, name = axis.key.partition(".")
    return read_axis_again(axis.key, getattr(sweep, table)[name], files, sweep.allow_empty)


def with_late_axes_read(context: RunContext, variants: list[Variant]) -> Definition:
    """The definition, with the axes of its next round. The variants' steps have ended."""
    old = context.definition
    read = []
    for axis in old.late_axes:
        first, *others = (_read(context, variant, axis) for variant in variants)
        if any(other != first for other in others):
            raise Refused(
                f"{axis.key}: is not the same for every value of steps.build_for, so the values "
                "cannot be set side by side; run them as separate sweeps, or with --only"
            )
        read.append(first)
    new = dataclasses.replace(old, axes_read=[*old.axes_read, read])
    rounds = [new.for_round(number) for number in range(len(new.axes_read))]
    new.file.refuse(definition_faults(rounds[-1]))
    strategy_for(new)
    publish.check_destinations(context.tasks, (p for each in rounds for p in each.sample_points()))
    return new


def _rows(axis: Axis) -> set[str]:
    return set(map(repr, zip(*axis.columns, strict=True)))


def stale_axes(context: RunContext, variants: list[Variant]) -> Iterator[str]:
    """Warnings for axes that were read at submission, and that the steps have since changed.

    Refuses if one has gained values, since a pass would then not cover them.
    """
    definition, steps = context.definition, context.sweep.steps
    step = "setup" if steps.setup else "build"
    variant = next((each for each in variants if each.build == definition.options.build), None)
    if variant is None or definition.retry_of or not (steps.setup or steps.build):
        return
    for axis in definition.matrix + definition.candidates:
        table, _, name = axis.key.partition(".")
        source = getattr(context.sweep, table)[name]
        if axis.after or not isinstance(source, dict) or str(source.get("glob")).startswith(S3):
            continue
        try:
            now = _read(context, variant, axis)
        except Refused:
            now = dataclasses.replace(axis, size=0, columns=())
        if gained := _rows(now) - _rows(axis):
            raise Refused(
                f"{axis.key}: was read when the run was submitted, and {step} has since added "
                f'{len(gained)} to its values, which would not run; add `after = "{step}"`'
            )
        if _rows(now) != _rows(axis):
            yield (
                f"{axis.key} had {axis.size} values when the run was submitted, and those are "
                f"run, but after {step} it has {now.size}; "
                f'add `after = "{step}"` to read it then'
            )
