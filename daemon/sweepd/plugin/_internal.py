"""Helpers for the built-in plugins alone. They may change in any release."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import AfterValidator

from sweepd.model.base.errors import Refused, suggestion
from sweepd.model.base.masking import mask, spellings
from sweepd.model.base.templates import render

__all__ = [
    "ARCHIVE_SUFFIX",
    "check_secret_names",
    "create_durably",
    "mask",
    "matching",
    "render",
    "spellings",
    "sync_to_disk",
]

ARCHIVE_SUFFIX = ".archive"
"""Ends the name of a kept input that holds part of a checkout, by which keeping.sh knows it."""


def check_secret_names(wanted: Mapping[str, str], known: Iterable[str], executor: str) -> None:
    """Refuse a shape's `secrets` if the executor's config lacks one."""
    names = set(known)
    for variable, name in wanted.items():
        if name not in names:
            raise Refused(
                f"secrets.{variable}: executor {executor!r} has no secret {name!r}; add "
                f"`secrets.{name}` to [executors.{executor}] in the config"
                + (f", or {suggestion(name, names)}" if names else "")
            )


def matching(pattern: str, message: str) -> AfterValidator:
    """Return a validator for a config key that refuses text unless all of it fits the pattern."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(message)
        return text

    return AfterValidator(check)


def sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def create_durably(path: Path) -> None:
    """Create an empty file that outlives a power cut, even if its folder is new too."""
    path.touch()
    sync_to_disk(path.parent)
    sync_to_disk(path.parent.parent)
