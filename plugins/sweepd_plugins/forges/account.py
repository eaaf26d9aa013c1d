"""What the three forges share about the account that the daemon uses."""

import base64
import contextlib
import re
from collections.abc import Mapping, Sequence

from sweepd.plugin import HostSecret, Refused, TryLater
from sweepd_plugins.forges.rest import Rest


class TokenAccount:
    """The token is read for each call, so replacing its file needs no restart."""

    def __init__(self, rest: Rest, secret: HostSecret) -> None:
        self._rest, self._secret = rest, secret
        self._user_ids: dict[str, int] = {}

    def token(self, repository: str) -> str:
        token = read_secret(self._secret).strip()
        if not re.fullmatch(rb"[!-~]+", token):
            where = self._secret.file or self._secret.credential
            raise TryLater(f"{where} must hold the forge's token and nothing else")
        return token.decode()

    def headers(self, repository: str) -> Mapping[str, str]:
        return bearer(self.token(repository))

    def user_id(self, repository: str) -> int:
        if (token := self.token(repository)) not in self._user_ids:
            self._user_ids = {token: self._rest.get("/user", bearer(token))["id"]}
        return self._user_ids[token]

    def secret_values(self) -> Sequence[bytes]:
        with contextlib.suppress(TryLater):
            return [read_secret(self._secret).strip()]
        return []


def read_secret(secret: HostSecret) -> bytes:
    try:
        return secret.read()
    except Refused as error:
        raise TryLater(str(error)) from None


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def basic(user: str, token: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{token}".encode()).decode()


def is_clone_url(url: str, site: str, repository: str) -> bool:
    return url.rstrip("/").removesuffix(".git").lower() == f"{site}/{repository}".lower()
