"""What `time` and `each` share: the sweep's text, the caller's folder and environment, `--save`."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from sweepd.cli.common import Session, caller_env, note, warn
from sweepd.cli.following import start
from sweepd.model.base.errors import Refused
from sweepd.model.base.files import MAX_TOML_BYTES, toml_text
from sweepd.model.base.values import Json

_WORD = r"""'[^']*'|"[^"]*"|[^\s'"<>|;&=()]+"""
TOO_LARGE = (
    f"the sweep would pass the limit of {MAX_TOML_BYTES // 2**20} MiB; save the lines in a file, "
    'and run a sweep with matrix.line = { lines = "FILE" }'
)


def place_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option("--save", type=click.Path(path_type=Path), help="Also write the sweep file."),
        click.option("--image", metavar="IMAGE", help="For an executor that runs containers."),
        click.option("--executor", metavar="NAME", help="One from the config. Default: local."),
    ):
        function = option(function)
    return function


def is_near(path: str) -> bool:
    """Whether a path is in or below this folder, so that it can go with a remote job."""
    return not os.path.normpath(path).startswith(("/", "../"))


def files_named_in(texts: Iterable[str], *, is_far: bool) -> list[str]:
    """The files that commands seem to read. What follows `>` is written, and so is left out."""
    named = []
    for text in texts:
        read = re.sub(rf">\s*(?:{_WORD})", "", text)
        named += [text, *(word.strip("'\"") for word in re.findall(_WORD, read))]
    fitting = filter(is_near, named) if is_far else named
    return [word for word in dict.fromkeys(fitting) if os.path.isfile(word) and "${{" not in word]


def submit(session: Session, mode: str, keys: Json, save: Path | None, **options: object) -> Json:
    """Start a run of a sweep with these keys. Keys and options that are None are left out."""
    text = toml_text({key: value for key, value in keys.items() if value is not None}, mode)
    try:
        content = text.encode()
    except UnicodeEncodeError:
        raise Refused("the command is not UTF-8; put it in a script, and name that") from None
    if len(content) > MAX_TOML_BYTES:
        raise Refused(TOO_LARGE)
    if save:
        save.write_bytes(content)
        note(
            f"wrote {save}; `sweepd run` gives its items only a few variables, so add any to [env]"
        )
        if save.absolute().parent.resolve() != Path.cwd():
            warn(f"its items will start in {save.absolute().parent}, not here")
    body = {name: value for name, value in options.items() if value is not None}
    body |= {"mode": mode, "text": text, "env": caller_env(session)}
    body["path"] = mode if session.client.url else str(Path.cwd() / mode)
    return start(session.client, "/runs", body)
