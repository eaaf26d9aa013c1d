"""The limits on the files that go with a submission. Both ends keep to them."""

from sweepd.model.base.errors import Refused

MOST_SENT_BYTES = 16 * 2**20
MOST_SENT_FILES = 10_000


def check_sent(count: int, size: int, where: str) -> None:
    """`where` names the key, and the file that brought the totals to this."""
    if count > MOST_SENT_FILES or size > MOST_SENT_BYTES:
        raise Refused(
            f"{where}, the files to send pass the limit of {MOST_SENT_FILES:,} files and "
            f"{MOST_SENT_BYTES // 2**20} MiB; name fewer, or use s3:// inputs or [source]"
        )
