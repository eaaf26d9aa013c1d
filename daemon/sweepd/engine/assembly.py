"""The engine with all its duties, in the order in which a pass calls them."""

from sweepd.engine.core import Engine
from sweepd.engine.disk import DiskGuard
from sweepd.engine.history import History
from sweepd.engine.outbox import Outbox
from sweepd.engine.retention import Retainer
from sweepd.engine.running import Running
from sweepd.engine.settings import Settings
from sweepd.engine.summaries import Summaries
from sweepd.engine.sweeps_dir import SweepsDir
from sweepd.engine.triggers import Triggers
from sweepd.engine.uploads import Uploads

_DUTIES = (DiskGuard, Running, Uploads, SweepsDir, Triggers, Summaries, History, Outbox, Retainer)


def assemble(settings: Settings, *, fires_triggers: bool) -> Engine:
    engine = Engine(settings, fires_triggers=fires_triggers)
    engine.duties += [duty(engine) for duty in _DUTIES]
    return engine
