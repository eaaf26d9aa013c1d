"""A GitHub App, which trades its private key for tokens that last an hour."""

import threading
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import quote

from sweepd.plugin import NotFound, TryLater
from sweepd_plugins.forges.account import TokenAccount, bearer, read_secret
from sweepd_plugins.forges.config import GitHubApp
from sweepd_plugins.forges.rest import Rest

# Longer than a fetch may take, since git is given the token once.
RENEW_EARLY = timedelta(minutes=20)


class _Token(NamedTuple):
    value: str
    expires: datetime


class AppAccount(TokenAccount):
    def __init__(self, rest: Rest, app: GitHubApp) -> None:
        super().__init__(rest, app.private_key)
        self._app_id = app.id
        self._tokens: dict[str, _Token] = {}
        self._renewing = threading.Lock()
        self._bot_id: int | None = None

    def token(self, repository: str) -> str:
        with self._renewing:
            known = self._tokens.get(repository)
            is_good = known and not self._rest.has_refused(known.value)
            if not (known and is_good and known.expires - self._rest.now() > RENEW_EARLY):
                known = self._tokens[repository] = self._new_token(repository)
            return known.value

    def _new_token(self, repository: str) -> _Token:
        """It is good for that repository alone."""
        try:
            installed = self._get_as_app(f"/repos/{repository}/installation")
        except NotFound:
            raise TryLater(f"the App is not installed on {repository}; install it") from None
        path = f"/app/installations/{installed['id']}/access_tokens"
        scope = {"repositories": [repository.partition("/")[2]]}
        made = self._rest.write("POST", path, bearer(self._signed()), scope)
        return _Token(made["token"], datetime.fromisoformat(made["expires_at"]))

    def _get_as_app(self, path: str) -> Any:
        signed = self._signed()
        try:
            return self._rest.get(path, bearer(signed))
        except TryLater:
            if not self._rest.has_refused(signed):
                raise
        # This host's clock may be off, and the refusal has shown GitHub's.
        return self._rest.get(path, bearer(self._signed()))

    def _signed(self) -> str:
        import jwt

        now = int(self._rest.now().timestamp())
        claims = {"iss": self._app_id, "iat": now - 60, "exp": now + 8 * 60}
        try:
            return jwt.encode(claims, read_secret(self._secret), "RS256")
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
            raise TryLater(
                "app.private_key is not an RSA private key; use the PEM file that GitHub gave"
            ) from None

    def user_id(self, repository: str) -> int:
        if self._bot_id is None:
            name = quote(self._get_as_app("/app")["slug"] + "[bot]")
            self._bot_id = int(self._rest.get(f"/users/{name}", self.headers(repository))["id"])
        return self._bot_id

    def secret_values(self) -> Sequence[bytes]:
        tokens = [token.value.encode() for token in self._tokens.copy().values()]
        return [*super().secret_values(), *tokens]
