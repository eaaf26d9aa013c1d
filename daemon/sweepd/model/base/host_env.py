"""The part of a submitter's environment that local items inherit."""

from collections.abc import Mapping

INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ")


def host_env(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if (name in INHERITED or (name.startswith("LC_") and name.isidentifier()))
        and "\0" not in value
    }


def whole_env(environment: Mapping[str, str]) -> dict[str, str]:
    """All that a process can be given."""
    return {
        name: value
        for name, value in environment.items()
        if name and "=" not in name and "\0" not in name + value
    }
