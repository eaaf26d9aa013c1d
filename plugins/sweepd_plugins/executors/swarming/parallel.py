"""Swarming creates, reads and cancels one task a call, so these calls are made side by side."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_THREADS = 8

T = TypeVar("T")


def for_each(things: Iterable[T], act: Callable[[T], None]) -> None:
    """After a failure no more are begun. It is raised once those under way have ended."""
    failures: list[Exception] = []

    def attempt(thing: T) -> None:
        try:
            if not failures:
                act(thing)
        except Exception as failure:
            failures.append(failure)

    with ThreadPoolExecutor(_THREADS, thread_name_prefix="swarming") as pool:
        pool.map(attempt, things)
    if failures:
        raise failures[0]
