"""One task's log: masked and capped before a byte reaches the disk."""

import os
import re


class Masker:
    """Masks one stream. It holds back only what may be the start of a secret, so logs stay live."""

    def __init__(self, secrets: list[bytes]) -> None:
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Empty `data` means the end of the stream."""
        if not self._secrets:
            return data
        text = self._held + data
        cut = self._unfinished_from(text) if data else len(text)
        for match in self._pattern.finditer(text):
            if match.start() < cut < match.end():
                cut = match.start()
        self._held = text[cut:]
        return self._pattern.sub(b"***", text[:cut])

    def _unfinished_from(self, text: bytes) -> int:
        for start in range(max(0, len(text) - len(self._secrets[0]) + 1), len(text)):
            tail = text[start:]
            if any(secret != tail and secret.startswith(tail) for secret in self._secrets):
                return start
        return len(text)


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
