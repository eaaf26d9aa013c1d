"""Finds out whether another run may have changed what an item read. Calls here block.

Each run works in its own copy of a kept build, but baked paths lead all of them to the original.
"""

from sweepd.engine.runs.context import RunContext
from sweepd.engine.services.kept_builds import KeptBuild
from sweepd.model.run.steps import Step
from sweepd.store import kept_builds


def shared_writes(context: RunContext, build: Step) -> list[str]:
    """The files that were written in a kept build while this run and another were using it."""
    if not build.workspace or build.copied_at is None:
        return []
    kept, db = KeptBuild(context.services.state_dir, build.workspace), context.services.reader()
    names = []
    if kept_builds.other_user_since(db, build.workspace, context.id, build.copied_at):
        changed, added = kept.writes()
        names = [name.partition("/")[2] or name for name in changed + added]
    # A run that finds writes moves to another build, and then no longer shows as a user.
    if names:
        kept.note_spoilt(names)
    return names or kept.spoilt_by()
