"""Keeps secrets out of what is stored or shown: their values, their encodings, and URLs' logins."""

import base64
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote_from_bytes

MASK = b"***"
MIN_DISTINCT_BYTES = 6
"""A shorter value, or its base64 or hex, would turn up in other text by chance."""

_BASE64_LINE = 76
_MIN_BASE64_PIECE = 7
_HTML_QUOTES = ((b'"', b"'"), (b"&quot;", b"&#x27;"), (b"&quot;", b"&#39;"), (b"&#34;", b"&#39;"))


def spellings(secrets: Iterable[bytes]) -> list[bytes]:
    """Each secret as it is and in its common encodings, the longest first.

    The launcher's `sh/spellings.sh` makes the same list, for secrets that only a job can read.
    """
    found = {each for secret in secrets if secret for each in _spellings_of(secret)}
    return sorted(found, key=len, reverse=True)


@functools.lru_cache(maxsize=256)
def _spellings_of(secret: bytes) -> frozenset[bytes]:
    found = {secret, *_in_json(secret), *_in_urls(secret), *_in_html(secret)}
    if len(secret) >= MIN_DISTINCT_BYTES:
        found |= {secret.hex().encode(), secret.hex().upper().encode(), *_in_base64(secret)}
    return frozenset(found)


def _in_json(secret: bytes) -> Iterator[bytes]:
    for is_ascii in (True, False):
        text = json.dumps(secret.decode(errors="surrogateescape"), ensure_ascii=is_ascii)[1:-1]
        plain = text.encode(errors="surrogateescape")
        yield plain
        yield plain.replace(b"/", b"\\/")  # as PHP writes it
        yield re.sub(b"[<>&]", lambda found: b"\\u%04x" % ord(found[0]), plain)  # as Go does


def _in_urls(secret: bytes) -> Iterator[bytes]:
    for safe in ("", "/", "!*'()"):
        upper = quote_from_bytes(secret, safe).encode()
        for text in (upper, re.sub(b"%..", lambda found: found[0].lower(), upper)):
            yield from (text, text.replace(b"%20", b"+"))


def _in_html(secret: bytes) -> Iterator[bytes]:
    text = secret.replace(b"&", b"&amp;").replace(b"<", b"&lt;").replace(b">", b"&gt;")
    for double, single in _HTML_QUOTES:
        yield text.replace(b'"', double).replace(b"'", single)


def _in_base64(secret: bytes) -> Iterator[bytes]:
    pieces = [base64.b64encode(secret)]
    # Inside longer text, such as `user:secret`, it starts at one of three places in a group. The
    # characters at its two ends then depend on its neighbours, and are left out.
    for before in range(3):
        encoded = base64.b64encode(bytes(before) + secret)
        pieces.append(encoded[(before * 4 + 2) // 3 : (before + len(secret)) * 4 // 3])
    pieces += [pieces[1][at : at + _BASE64_LINE] for at in range(0, len(pieces[1]), _BASE64_LINE)]
    for piece in pieces:
        if len(piece) >= _MIN_BASE64_PIECE:
            yield from (piece, piece.replace(b"+", b"-").replace(b"/", b"_"))


def mask(chunks: Iterable[bytes], secrets: Iterable[bytes]) -> Iterator[bytes]:
    """Replace each secret and its common encodings with `***`, also if split between chunks."""
    return _replace(chunks, spellings(secrets), lambda _: MASK, is_whole=True)


def mask_in_place(
    chunks: Iterable[bytes], secrets: Iterable[bytes], *, is_whole: bool = True
) -> Iterator[bytes]:
    """Like `mask`, with one `*` for each byte, so that offsets into the stream stay right.

    Unless the stream `is_whole`, an end that may be the start of a secret is left out.
    """
    return _replace(chunks, spellings(secrets), lambda found: b"*" * len(found[0]), is_whole)


def _replace(
    chunks: Iterable[bytes],
    values: list[bytes],
    replacement: Callable[[re.Match[bytes]], bytes],
    is_whole: bool,
) -> Iterator[bytes]:
    if not values:
        yield from chunks
        return
    held = b""
    for chunk in chunks:
        text = held + chunk
        cut = min(_unfinished_from(text, value) for value in values)
        # A plain search is many times faster than the pattern, and most text holds no secret.
        if pattern := _pattern_for(text, values):
            spans = (found.span() for found in pattern.finditer(text))
            cut = next((start for start, end in spans if start < cut < end), cut)
        yield pattern.sub(replacement, text[:cut]) if pattern else text[:cut]
        held = text[cut:]
    if is_whole:
        pattern = _pattern_for(held, values)
        yield pattern.sub(replacement, held) if pattern else held


def _pattern_for(text: bytes, values: list[bytes]) -> re.Pattern[bytes] | None:
    present = [re.escape(value) for value in values if value in text]
    return re.compile(b"|".join(present)) if present else None


def _unfinished_from(text: bytes, value: bytes) -> int:
    """Where the text ends in a first part of the value, or else the text's length."""
    start = text.find(value[0], max(0, len(text) - len(value) + 1))
    while start >= 0 and not value.startswith(text[start:]):
        start = text.find(value[0], start + 1)
    return start if start >= 0 else len(text)


HIDDEN = "***"
# Over HTTP a lone name may be a token. Elsewhere, as in ssh://git@host, it is no secret.
_LOGIN = re.compile(
    r"(?:(?<=http://)|(?<=https://))[^/\s]+(?=@)|(?<=://)[^/:\s\[]+:(?!\d*/)[^\s@]+(?=@)"
)


def login_of(url: str) -> str | None:
    found = _LOGIN.search(url)
    return found[0] if found and found[0] != HIDDEN else None


def hide_logins(text: str) -> str:
    return _LOGIN.sub(HIDDEN, text)
