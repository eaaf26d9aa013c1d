"""The POSIX sh launcher that runs items on every remote backend, and both its Python ends."""

from sweepd_plugins.executors.launcher.endings import Absences, JobEnd, job_deadline, stop_time
from sweepd_plugins.executors.launcher.payload import compact, inline_command, script
from sweepd_plugins.executors.launcher.reader import JobReader
from sweepd_plugins.executors.launcher.transport import (
    Command,
    Transport,
    copy_from,
    copy_input,
    copy_to,
    http_get,
    http_put,
)

__all__ = [
    "Absences",
    "Command",
    "JobEnd",
    "JobReader",
    "Transport",
    "compact",
    "copy_from",
    "copy_input",
    "copy_to",
    "http_get",
    "http_put",
    "inline_command",
    "job_deadline",
    "script",
    "stop_time",
]
