"""Errors that are meant for a person's eyes, so they are shown without a traceback."""

import difflib
from collections.abc import Iterable


class SweepdError(Exception):
    """The base of every error whose text is the whole story."""


class Refused(SweepdError):
    """Trying again cannot help. The text says what is wrong and how to fix it."""


class TryLater(SweepdError):
    """Cannot tell, or cannot do it now. The caller backs off, and no retry is spent."""


class NotFound(Refused):
    """The named run, item, sweep or file does not exist."""


class Conflict(Refused):
    """The request is well formed, but does not fit how things stand."""


class Unreachable(SweepdError):
    """A client got no answer from the daemon."""


class ParseError(SweepdError):
    """A log holds no trustworthy result. The text says why."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: the nearest known one, or else all of them."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(word, names, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"use one of: {', '.join(names)}" if names else "there are none"
