"""The profiles that a run's items left."""

from sweepd.engine.services.context import Services
from sweepd.model.base.errors import NotFound
from sweepd.model.metrics.profile import PROFILE_FILE, Summary, unpack_summary
from sweepd.model.run.sample import Sample
from sweepd.store import files, items


def _packed(services: Services, run: int, sample: Sample) -> bytes:
    db = services.reader()
    attempt = items.result_attempt(items.get(db, run, sample.index))
    file = files.named(db, *attempt, files.OUTPUTS + PROFILE_FILE)
    if file is None:
        raise NotFound(f"item {sample.index} of run {run} has no profile any more")
    return b"".join(services.blobs.read(file))


def summary_of(services: Services, run: int, sample: Sample) -> Summary:
    return unpack_summary(_packed(services, run, sample))
