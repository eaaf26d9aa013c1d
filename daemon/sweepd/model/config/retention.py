"""The config's `[retention]` table."""

from pydantic import Field

from sweepd.model.base.tables import Duration, Size, Table


class FileLimits(Table):
    """When the logs and outputs of ended runs are deleted. Records and measurements stay."""

    max_age: Duration | None = None
    """Delete the files of runs that ended longer ago than this."""
    max_size: Size | None = None
    """Delete the oldest runs' files while all files take more than this."""
    keep_runs: int = Field(default=3, ge=0)
    """This many of each sweep's newest runs keep their files, whatever the limits say."""


class Retention(FileLimits):
    min_free: Size = 256 * 2**20
    """No new job starts while the state folder's disk has less room than this."""

    @property
    def has_limits(self) -> bool:
        return self.max_age is not None or self.max_size is not None
