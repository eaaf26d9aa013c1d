"""The `user:password` or token in a URL, which is never stored or shown."""

import re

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
