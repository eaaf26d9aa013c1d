"""The engine with all its reconcilers, in the order in which a pass calls them."""

from sweepd.engine.history.tracker import History
from sweepd.engine.loop import Engine
from sweepd.engine.pulls.reconciler import PullRequests
from sweepd.engine.reports.outbox import Outbox
from sweepd.engine.reports.summaries import Summaries
from sweepd.engine.runs.execution.leftovers import Leftovers
from sweepd.engine.runs.lifecycle import Runs
from sweepd.engine.runs.uploads import Uploads
from sweepd.engine.services.clock import Clock
from sweepd.engine.services.settings import Settings
from sweepd.engine.services.workers import Pools
from sweepd.engine.upkeep.disk import DiskGuard
from sweepd.engine.upkeep.kept_builds import BuildEviction
from sweepd.engine.upkeep.retention import Retainer
from sweepd.engine.watch.sweeps_dir import SweepsDir
from sweepd.engine.watch.triggers import Triggers

_RECONCILERS = (
    DiskGuard,
    Runs,
    Leftovers,
    Uploads,
    SweepsDir,
    Triggers,
    PullRequests,
    Summaries,
    History,
    Outbox,
    Retainer,
    BuildEviction,
)


def assemble(
    settings: Settings,
    *,
    fires_triggers: bool,
    clock: Clock | None = None,
    pools: Pools | None = None,
) -> Engine:
    """Make the engine. A simulation passes its own clock and pools."""
    engine = Engine(settings, fires_triggers=fires_triggers, clock=clock, pools=pools)
    engine.reconcilers += [reconciler(engine) for reconciler in _RECONCILERS]
    return engine
