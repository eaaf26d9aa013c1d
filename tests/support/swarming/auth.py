"""Access tokens that expire, and LUCI's local auth service, which hands them out."""

import base64
import json
import secrets
import time

from tests.support.swarming.loopback import LoopbackService

EMAIL_SCOPE = "https://www.googleapis.com/auth/userinfo.email"
PUBSUB_SCOPE = "https://www.googleapis.com/auth/pubsub"


class Issuer:
    def __init__(self):
        self.lifetime = 3600
        self.issued = 0
        self._grants = {}

    def issue(self, scopes=(EMAIL_SCOPE, PUBSUB_SCOPE)):
        """A token and its expiry."""
        token, expiry = f"ya29.{secrets.token_urlsafe()}", int(time.time() + self.lifetime)
        self._grants[f"Bearer {token}"] = (expiry, scopes)
        self.issued += 1
        return token, expiry

    def expire_all(self):
        self._grants.clear()

    def accepts(self, headers, scope):
        expiry, scopes = self._grants.get(headers.get("Authorization"), (0, ()))
        return time.time() < expiry and scope in scopes


class LocalAuth(LoopbackService):
    def __init__(self, issuer):
        super().__init__()
        self.issuer = issuer
        self.secret = base64.b64encode(secrets.token_bytes()).decode()
        self.error = None

    def write_context(self, path):
        """Write the file that `$LUCI_CONTEXT` should name."""
        local_auth = {
            "rpc_port": self.port,
            "secret": self.secret,
            "accounts": [{"id": "task", "email": "task@example.com"}],
            "default_account_id": "task",
        }
        path.write_text(json.dumps({"local_auth": local_auth}))
        return path

    def answer(self, path, headers, body):
        request = json.loads(body)
        if path != "/rpc/LuciLocalAuthService.GetOAuthToken":
            return 404, {}, b"unknown method"
        if set(request) != {"scopes", "secret", "account_id"} or request["account_id"] != "task":
            return 400, {}, b"bad request"
        if request["secret"] != self.secret:
            return 403, {}, b"invalid secret"
        if self.error:
            reply = {"error_code": 1, "error_message": self.error}
        else:
            token, expiry = self.issuer.issue(request["scopes"])
            reply = {"access_token": token, "expiry": expiry}
        return 200, {}, json.dumps(reply).encode()
