"""The profiles that a run's items left."""

from collections.abc import Iterator

from sweepd.analysis.answers import answer_of
from sweepd.analysis.profiles import flame
from sweepd.engine.services.context import Services
from sweepd.model.base.errors import NotFound
from sweepd.model.base.values import Json
from sweepd.model.metrics.profile import PROFILE_FILE, Summary, mean_stacks, unpack_summary
from sweepd.model.run.sample import Sample
from sweepd.store import files, items, pages, runs

_ITERATIONS_FOLDED = 10**6
"""A benchmark's iteration can take less than the microsecond that folded stacks count in."""


def _packed(services: Services, run: int, sample: Sample) -> bytes:
    db = services.reader()
    attempt = items.result_attempt(items.get(db, run, sample.index))
    file = files.named(db, *attempt, files.OUTPUTS + PROFILE_FILE)
    if file is None:
        raise NotFound(f"item {sample.index} of run {run} has no profile any more")
    return b"".join(services.blobs.read(file))


def summary_of(services: Services, run: int, sample: Sample) -> Summary:
    return unpack_summary(_packed(services, run, sample))


def _profiled(services: Services, run: int, number: int) -> tuple[Json, list[list[Sample]]]:
    """Return one of the run's profiles, and for each build the items that it was made from."""
    from sweepd.analysis.kinds.profile import profiled_at, whole_pairs  # which imports numpy

    db = services.reader()
    answer = answer_of(dict(runs.view(runs.get(db, run))))
    if not answer or not answer.profiles:
        raise NotFound(
            f"run {run} has no profile; `sweepd profile` ends with one, as do compare and bisect "
            "with --profile if something is worse"
        )
    if number >= len(answer.profiles):
        raise NotFound(f"run {run} has no profile {number}; its last is {len(answer.profiles) - 1}")
    if (profile := answer.profiles[number])["error"]:
        raise NotFound(f"run {run} has no profile: {profile['error']}")
    samples = profiled_at(items.samples(db, run, pages.profiled_ids(db, run)), profile["params"])
    return profile, whole_pairs(samples, len(profile["builds"]))


def folded_stacks(services: Services, run: int, number: int = 0, *, of_base: bool) -> Iterator[str]:
    """Return the folded stacks of the mean run of one build."""
    profile, sides = _profiled(services, run, number)
    packed = [_packed(services, run, sample) for sample in sides[0 if of_base else -1]]
    is_suite = runs.definition(services.reader(), run).sweep.suite is not None
    times = _ITERATIONS_FOLDED if is_suite and profile["unit"] == "seconds" else 1
    return flame.folded(mean_stacks(packed), profile["unit"], times)


def flame_graph(services: Services, run: int, number: int) -> list[flame.Box]:
    profile, sides = _profiled(services, run, number)
    packed = [[_packed(services, run, sample) for sample in side] for side in sides]
    return flame.boxes(packed, profile)
