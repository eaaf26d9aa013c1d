"""One task's log: masked and capped before a byte reaches the disk."""

import os
import re


class Masker:
    """Masks one stream. It holds back only what may be the start of a secret, so logs stay live."""

    def __init__(self, secrets: list[bytes]) -> None:
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Empty `data` means the end of the stream."""
        text = self._held + data
        if not (text and self._secrets):
            return text
        cut = min(_unfinished_from(text, each) for each in self._secrets) if data else len(text)
        # A plain search is many times faster than the pattern, and most text holds no secret.
        pattern = b"|".join(re.escape(each) for each in self._secrets if each in text)
        for match in re.finditer(pattern, text) if pattern else ():
            if match.start() < cut < match.end():
                cut = match.start()
        self._held = text[cut:]
        return re.sub(pattern, b"***", text[:cut]) if pattern else text[:cut]


def _unfinished_from(text: bytes, secret: bytes) -> int:
    """Where the text ends in a first part of the secret, or else the text's length."""
    start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[0], start + 1)
    return start if start >= 0 else len(text)


class Log:
    def __init__(self, path: str, limit: int) -> None:
        self._path, self._limit = path, limit
        self._descriptor: int | None = None
        self.size = 0
        self.cut = False

    def write(self, data: bytes) -> None:
        if self.cut or not data:
            return
        if self.size + len(data) > self._limit:
            self.cut = True
            note = f"\n[sweepd: log truncated at its limit of {self._limit} bytes (log_limit)]\n"
            data = data[: self._limit - self.size] + note.encode()
        try:
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            while data:
                written = os.write(self._descriptor, data)
                self.size += written
                data = data[written:]
        except OSError:  # a full disk must not kill the item
            self.cut = True

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
