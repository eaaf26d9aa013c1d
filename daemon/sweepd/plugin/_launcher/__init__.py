"""The POSIX sh launcher that runs items on every remote backend, and both its Python ends."""

from sweepd.plugin._launcher.endings import Absences, JobEnd, job_deadline, stop_time
from sweepd.plugin._launcher.payload import (
    OFFERS,
    compact,
    counting_command,
    inline_command,
    script,
)
from sweepd.plugin._launcher.reader import JobReader
from sweepd.plugin._launcher.transport import (
    Command,
    Transport,
    copy_from,
    copy_input,
    copy_to,
    http_get,
    http_put,
)

__all__ = [
    "OFFERS",
    "Absences",
    "Command",
    "JobEnd",
    "JobReader",
    "Transport",
    "compact",
    "copy_from",
    "copy_input",
    "copy_to",
    "counting_command",
    "http_get",
    "http_put",
    "inline_command",
    "job_deadline",
    "script",
    "stop_time",
]
