"""The POSIX sh launcher that runs items on every remote backend, and both its Python ends."""

from sweepd.plugin._launcher.payload import (
    BUILD_ARCHIVE,
    OFFERS,
    Command,
    Transport,
    compact,
    copy_from,
    copy_input,
    copy_to,
    counting_command,
    http_get,
    http_put,
    inline_command,
    keeping_functions,
    own_inputs,
    script,
)
from sweepd.plugin._launcher.reader import Absences, JobEnd, JobReader, job_deadline, stop_time

__all__ = [
    "BUILD_ARCHIVE",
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
    "keeping_functions",
    "own_inputs",
    "script",
    "stop_time",
]
