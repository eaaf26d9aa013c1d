"""Templates into replies. Style and script are inline, so a saved page is whole."""

import base64
import functools
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from starlette.responses import Response

from sweepd.model.run.kinds import TRAITS
from sweepd.version import VERSION
from sweepd.web.pages.filters import FILTERS

if TYPE_CHECKING:
    import jinja2

_FOLDER = Path(__file__).parent


@functools.cache
def _asset(name: str) -> str:
    return (_FOLDER / "assets" / name).read_text(encoding="utf-8")


@functools.cache
def _policy() -> str:
    """Only our own style and script may run, whatever a user's text were to smuggle in."""

    def digest(name: str) -> str:
        return base64.b64encode(hashlib.sha256(_asset(name).encode()).digest()).decode()

    return (
        f"default-src 'none'; style-src 'sha256-{digest('page.css')}'; "
        f"script-src 'sha256-{digest('page.js')}' 'sha256-{digest('flame.js')}'; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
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
    """`site` starts each link to another page; with None there are no such links."""
    text = _environment().get_template(template).render(values, site=site, saved=saved)
    headers = {
        "Content-Security-Policy": f"{_policy()}; frame-ancestors 'none'",
        "Cache-Control": "no-store",
    }
    return Response(text.encode(errors="backslashreplace"), status, headers, "text/html")
