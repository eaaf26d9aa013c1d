"""The detached process that runs one local batch, so that the daemon can die or be upgraded.

It starts once for each batch and its size hides any smaller `max_rss`, so it uses a few
modules of the standard library and nothing else. It shares a folder with the daemon:

    journal    JSON lines, appended by the supervisor, which holds a lock on it for life
    cancel/    an empty file, which a full disk can still take, named by job number or `all`
    N.log      the masked log of the task at position N, if it printed anything
    N.out/     its outputs, if it left any
"""

JOURNAL_VERSION = 1
MARK = "SWEEPD_JOB"
"""Every process of a task inherits `BATCH/POSITION/STEP` in this variable."""
