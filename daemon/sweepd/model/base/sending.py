"""What travels with a submission: part of the submitter's environment, and files up to a limit."""

from collections.abc import Mapping

from sweepd.model.base.errors import Refused

MAX_SENT_BYTES = 16 * 2**20
MAX_SENT_FILES = 10_000


def check_sent(count: int, size: int, where: str) -> None:
    """Refuse too many or too large files. `where` names the key and the file that did it."""
    if count > MAX_SENT_FILES or size > MAX_SENT_BYTES:
        raise Refused(
            f"{where}, the files to send pass the limit of {MAX_SENT_FILES:,} files and "
            f"{MAX_SENT_BYTES // 2**20} MiB; name fewer, or use s3:// inputs or [source]"
        )


INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ")


def host_env(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if (name in INHERITED or (name.startswith("LC_") and name.isidentifier()))
        and "\0" not in value
    }


def whole_env(environment: Mapping[str, str]) -> dict[str, str]:
    """All the variables of an environment that a process can be given."""
    return {
        name: value
        for name, value in environment.items()
        if name and "=" not in name and "\0" not in name + value
    }
