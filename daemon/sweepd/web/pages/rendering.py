"""Turns templates into replies. Style and script are inline, so a saved page is whole."""

import base64
import functools
import hashlib
import json
import re
import shlex
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from starlette.responses import Response

from sweepd.analysis import phrases
from sweepd.analysis.digest import change_text
from sweepd.analysis.history import wording
from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.units import format_quantity
from sweepd.model.base.values import Json, as_text, label
from sweepd.model.base.words import counted
from sweepd.model.run.kinds import TRAITS
from sweepd.version import VERSION
from sweepd.web.endpoints import Call

# A page shows each as a colour and a sign.
_LOOKS = {
    "good": ("succeeded", "better", "best", "front", "no errors"),
    "bad": ("failed", "worse", "broken", "failing", "missing"),
    "invalid": ("invalid", "violates"),
    "limit": ("timed_out", "out_of_memory"),
    "busy": ("running", "initializing"),
    "idle": ("queued", "base"),
    "cached": ("cached",),
    "stopped": ("cancelled",),
    "level": ("same", "within", "tied", "steady"),
    "unsure": (
        "undecided",
        "suspect",
        "too new",
        "edited",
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


def beyond(reason: str, word: str | None) -> str:
    """What a reason adds to the outcome that is shown beside it."""
    return "" if reason.replace(" ", "_") == word else reason.removeprefix(f"{word}: ")


def search_text(call: Call) -> str | None:
    return (call.text("q") or "").strip() or None


def holds(name: str, text: str | None) -> bool:
    """Whether the name holds each word of a search, in any order and in either case."""
    folded = name.casefold()
    return all(word in folded for word in (text or "").casefold().split())


def query_string(query: Mapping[str, object]) -> str:
    return urlencode({name: value for name, value in query.items() if value is not None})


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


def clipped(text: str, limit: int = 300) -> str:
    return text if len(text) <= limit else f"{text[:limit]}…"


def name_parts(name: str) -> list[str]:
    """Cut a long name where a line may break, such as after a folder."""
    return re.split(r"(?<=::)|(?<=[/=])|(?=\[)", name)


def sweep_path(name: str) -> str:
    return f"/sweeps/{quote(name, safe='')}"


def stage_query(run: Mapping[str, Any], stage: str) -> dict[str, str]:
    """The part of an address that picks a stage. A lone stage is never named."""
    return {"stage": stage} if len(run["stages"]) > 1 or stage in run["services"] else {}


def in_stage(path: str, run: Json, stage: str) -> str:
    query = stage_query(run, stage)
    return f"{path}?{urlencode(query)}" if query else path


def is_web_address(uri: str) -> bool:
    """Whether a URI may be a link. Any other scheme, `javascript:` above all, is shown as text."""
    return bool(re.match(r"https?://", uri, re.IGNORECASE))


FILTERS: dict[str, Callable[..., object]] = {
    each.__name__: each
    for each in (
        *(look, outcome, moment, took, counted, clipped, name_parts, sweep_path, is_web_address),
        *(label, as_text, is_past, stage_query, in_stage, beyond, query_string, change_text),
        *(phrases.no_best, phrases.spending, phrases.quantity, phrases.percent, phrases.short),
        *(phrases.interval, phrases.change_interval, wording.machine_move, wording.size),
        phrases.front_line,
    )
} | {
    "build_label": BuildLabel.of,
    "shell_word": shlex.quote,
    "number": "{:,}".format,
    "pretty": lambda value: clipped(json.dumps(value, indent=2, ensure_ascii=False), 20_000),
}


if TYPE_CHECKING:
    import jinja2

_FOLDER = Path(__file__).parent


@functools.cache
def _asset(name: str) -> str:
    return (_FOLDER / "assets" / name).read_text(encoding="utf-8")


@functools.cache
def _policy() -> str:
    """The content security policy: only our style and script run, whatever users' text holds."""

    def digest(name: str) -> str:
        return base64.b64encode(hashlib.sha256(_asset(name).encode()).digest()).decode()

    return (
        f"default-src 'none'; style-src 'sha256-{digest('page.css')}'; "
        f"script-src 'sha256-{digest('page.js')}' 'sha256-{digest('flame.js')}'; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'self'"
    )


@functools.cache
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(FILTERS)
    environment.globals.update(asset=_asset, policy=_policy(), version=VERSION, traits=TRAITS)
    return environment


def render(
    template: str,
    *,
    status: int = 200,
    site: str | None = "",
    saved: bool = False,
    **values: object,
) -> Response:
    """A page as a reply. `site` starts each link to another page; with None there are none."""
    text = _environment().get_template(template).render(values, site=site, saved=saved)
    headers = {
        "Content-Security-Policy": f"{_policy()}; frame-ancestors 'none'",
        "Cache-Control": "no-store",
    }
    return Response(text.encode(errors="backslashreplace"), status, headers, "text/html")
