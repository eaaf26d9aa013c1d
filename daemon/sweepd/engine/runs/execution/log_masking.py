"""Masks the daemon's own secrets in the logs of executors that must not be told them."""

import dataclasses
from collections.abc import Collection, Iterator

from sweepd.engine.services.backends import Backend
from sweepd.engine.services.blobs import chunks_of
from sweepd.engine.services.context import Services
from sweepd.model.base.masking import mask, mask_in_place, spellings
from sweepd.plugin import Batch, Handle, Observation


def secrets_to_mask(services: Services, backend: Backend) -> Collection[bytes]:
    """A local executor has masked them all before its log reached the disk."""
    return () if backend.type.name == "local" else services.known_secrets()


def with_masked_log(seen: Observation, secrets: Collection[bytes]) -> Observation:
    """The log keeps its length, so its measured part stays where the executor said."""
    if not secrets:
        return seen
    log = seen.log
    # Only a log that holds a secret is read into memory.
    if _count_stars(chunks_of(log)) != _count_stars(mask_in_place(chunks_of(log), secrets)):
        log = b"".join(mask_in_place(chunks_of(log), secrets))
    reason = b"".join(mask([seen.reason.encode(errors="replace")], secrets))
    return dataclasses.replace(seen, log=log, reason=reason.decode(errors="replace"))


def _count_stars(chunks: Iterator[bytes]) -> int:
    return sum(chunk.count(b"*") for chunk in chunks)


def masked_live_log(
    services: Services, backend: Backend, batch: Batch, handle: Handle, position: int, offset: int
) -> Iterator[bytes]:
    """What a running task has printed from `offset` on, as its stored log will have it."""
    secrets = secrets_to_mask(services, backend)
    # The offset may lie inside a secret.
    lead = min(offset, max(map(len, spellings(secrets)), default=0))
    chunks = backend.executor.log(batch, handle, position, offset - lead)
    for chunk in mask_in_place(chunks, secrets, is_whole=False):
        if rest := chunk[lead:]:
            yield rest
        lead = max(0, lead - len(chunk))
