"""The config's `[retention]` table."""

from pydantic import Field

from sweepd.model.tables import Duration, Size, Table


class Retention(Table):
    """When the logs and outputs of ended runs are deleted. Records and measurements stay."""

    max_age: Duration | None = None
    """Delete the files of runs that ended longer ago than this. Default: no limit."""
    max_size: Size | None = None
    """Delete the oldest runs' files while all files take more than this. Default: no limit."""
    keep_runs: int = Field(default=3, ge=0)
    """This many of each sweep's newest runs keep their files, whatever the limits say."""
    min_free: Size = 256 * 2**20
    """No new job starts while the state folder's disk has less room than this."""
