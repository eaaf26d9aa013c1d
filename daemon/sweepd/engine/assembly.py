"""The engine with all its duties, in the order in which a pass calls them."""

from sweepd.engine.core import Engine
from sweepd.engine.disk import DiskGuard
from sweepd.engine.running import Running
from sweepd.engine.settings import Settings
from sweepd.engine.uploads import Uploads


def assemble(settings: Settings, *, fires_triggers: bool) -> Engine:
    engine = Engine(settings, fires_triggers=fires_triggers)
    engine.duties += [duty(engine) for duty in (DiskGuard, Running, Uploads)]
    return engine
