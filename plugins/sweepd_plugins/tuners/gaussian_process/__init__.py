"""The default tuner: expected improvement under a Gaussian process, on numpy and scipy."""

from sweepd.plugin import Params, Study, TunerType, hookimpl


def _suggest(study: Study) -> Params:
    from sweepd_plugins.tuners.gaussian_process.search import suggest

    return suggest(study)


@hookimpl
def register_tuners() -> list[TunerType]:
    return [
        TunerType(
            name="gaussian-process",
            suggest=_suggest,
            takes_conditions=True,
            takes_several_objectives=True,
        )
    ]
