"""How templates write values."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from urllib.parse import quote

from sweepd.analysis import phrases
from sweepd.analysis.history import wording
from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.units import format_quantity
from sweepd.model.base.values import Json, as_text, label

# A page shows each as a colour and a sign.
_LOOKS = {
    "good": ("succeeded", "better", "best", "no errors"),
    "bad": ("failed", "worse", "broken", "failing", "missing"),
    "invalid": ("invalid", "violates"),
    "limit": ("timed_out", "out_of_memory"),
    "busy": ("running", "initializing"),
    "idle": ("queued",),
    "cached": ("cached",),
    "stopped": ("cancelled",),
    "level": ("same", "within", "tied", "steady"),
    "unsure": (
        "undecided",
        "suspect",
    ),
    "backend": ("infra_failed", "expired", "lost", "rejected", "malformed"),
}
_LOOK_OF = {word: look for look, words in _LOOKS.items() for word in words}


def look(word: str) -> str:
    """The CSS class for a phase, an outcome, a verdict, or a remark such as `2 failed`."""
    return next((_LOOK_OF[part] for part in (word, *word.split()) if part in _LOOK_OF), "plain")


def outcome(item: Json) -> str:
    """The most telling word for an item: for a failed one, how its last attempt ended."""
    ending = item["attempts"][-1]["outcome"] if item["attempts"] else None
    if item["phase"] == "failed" and ending not in (None, "succeeded", "cancelled"):
        return str(ending)
    return "cached" if item["cached"] else str(item["phase"])


def moment(when: str | datetime | None) -> str:
    if when is None:
        return "-"
    instant = datetime.fromisoformat(when) if isinstance(when, str) else when
    return f"{instant.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def is_past(when: datetime) -> bool:
    return when <= datetime.now(UTC)


def duration(seconds: float) -> str:
    if seconds < 60:
        return format_quantity(seconds, "seconds")
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def took(work: Json) -> str:
    seconds = phrases.seconds_taken(work)
    return "-" if seconds is None else duration(seconds)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def clipped(text: str, most: int = 300) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def sweep_path(name: str) -> str:
    return f"/sweeps/{quote(name, safe='')}"


def is_web_address(uri: str) -> bool:
    """Any other scheme, `javascript:` above all, is shown as text."""
    return bool(re.match(r"https?://", uri, re.IGNORECASE))


FILTERS: dict[str, Callable[..., object]] = {
    each.__name__: each
    for each in (
        *(look, outcome, moment, took, counted, clipped, sweep_path, is_web_address),
        *(label, as_text, is_past),
        *(phrases.no_best, phrases.spending, phrases.quantity, phrases.percent, phrases.short),
        *(phrases.interval, phrases.change_interval, wording.machine_move),
    )
} | {
    "build_label": BuildLabel.of,
    "number": "{:,}".format,
    "pretty": lambda value: clipped(json.dumps(value, indent=2, ensure_ascii=False), 20_000),
}
