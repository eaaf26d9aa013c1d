"""The config's `[retention]` table."""

from pydantic import Field

from sweepd.model.base.tables import Duration, Size, Table


class RetentionLimits(Table):
    """When ended runs lose their logs and outputs, and when they go altogether. History stays."""

    max_age: Duration | None = None
    """Delete the files of runs that ended longer ago than this."""
    max_size: Size | None = None
    """Delete the oldest runs' files while all files take more than this."""
    max_run_age: Duration | None = None
    """Drop the runs that ended longer ago than this, with their items and results."""
    keep_runs: int = Field(default=3, ge=0)
    """This many of each sweep's newest runs stay, with their files, whatever the limits say."""


class Retention(RetentionLimits):
    min_free: Size = 256 * 2**20
    """No new job starts while the state folder's disk has less room than this."""
    max_builds_size: Size = 20 * 2**30
    """Kept builds beyond this size go, starting with the one that has been unused for longest."""

    @property
    def has_limits(self) -> bool:
        return (self.max_age, self.max_size, self.max_run_age) != (None, None, None)
