"""Has an executor resolve what can move, such as an image's tag, once for a run."""

from collections.abc import Callable

from sweepd.engine.runs.stage import LiveStage
from sweepd.engine.runs.tasks import JobTemplate
from sweepd.model.sweep.cache_key import fingerprint
from sweepd.plugin import Pins

PIN = "pin"


def require_pins(
    stage: LiveStage, template: JobTemplate, fail: Callable[[str], None], if_unpinned: str = ""
) -> bool:
    """Returns True once the run has the template's pins, and until then has a worker get them.

    `if_unpinned` begins the warning that is given if something could not be resolved.
    """
    state, run, key = stage.scope.state, stage.context.run, template.limits.pin_key
    if key is None or key in state.progress.pins:
        return True
    backend = run.services.backend(stage.definition.executor)
    name = f"sweepd-{run.label}-p{fingerprint(key)[:8]}"

    def work() -> Pins:
        return backend.call(lambda it: it.pin(template.shape, name, run.stopping))

    def done(pins: Pins) -> None:
        state.progress.pins[key] = {"values": pins.values, "unpinned": pins.unpinned}
        if pins.unpinned and if_unpinned:
            state.warn(f"{if_unpinned}: {pins.unpinned}")

    def refused(reason: str) -> None:
        if not state.progress.ending:
            fail(reason)

    if not state.progress.ending:
        stage.scope.workers.start(stage.job(PIN), work, done, refused, f"pins {backend.name}")
    return False
