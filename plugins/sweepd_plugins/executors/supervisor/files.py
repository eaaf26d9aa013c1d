"""A task's files: its log, masked and capped before it reaches the disk, and its folders."""

import os
import re

# This is more than the tick of any file system's clock.
BACKDATE_NS = 10 * 10**9


class Masker:
    """A masker for one stream. It holds back only what may start a secret, so logs stay live."""

    def __init__(self, secrets: list[bytes]) -> None:
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Return the masked text that is safe to write.

        Empty `data` means the end of the stream.
        """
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
    """Return where the text ends in a first part of the secret, or else the text's length."""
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


class Folders:
    """A slot's `$SWEEPD_OUT` and `$TMPDIR`. Untouched ones are reused, as making them is slow."""

    def __init__(self, prefix: str) -> None:
        self.out, self.tmp = f"{prefix}.out", f"{prefix}.tmp"
        os.mkdir(self.out, 0o700)
        os.mkdir(self.tmp, 0o700)
        self._empty_as: dict[str, tuple[int, ...]] = {}
        """How each folder stood when it was last found empty."""

    def _is_fresh(self, path: str) -> bool:
        """Tell whether a folder is as it was made. Its date is quicker to read than its list."""
        try:
            facts = os.lstat(path)
            if _version(facts) == self._empty_as.get(path):
                return True
            if facts.st_mode & 0o170777 != 0o040700:
                return False
            # Dated back, it shows the next write even if that comes within one tick of the clock.
            os.utime(path, ns=(facts.st_atime_ns, facts.st_ctime_ns - BACKDATE_NS))
            version = _version(os.lstat(path))
            if os.listdir(path):
                return False
        except OSError:
            return False
        self._empty_as[path] = version
        return True

    def has_outputs(self) -> bool:
        return os.path.isdir(self.out) and not self._is_fresh(self.out)

    def hand_over_outputs(self, target: str) -> bool:
        """Move the outputs, if there are any, and leave a fresh folder."""
        if self._is_fresh(self.out):
            return False
        found = os.path.isdir(self.out) and not os.path.islink(self.out)
        if found:
            os.chmod(self.out, 0o700)
            os.rename(self.out, target)
        _renew(self.out)
        return found

    def rename(self, prefix: str) -> None:
        # A process that escaped must not reach the next task's folders by the old paths.
        os.rename(self.out, f"{prefix}.out")
        os.rename(self.tmp, f"{prefix}.tmp")
        self.out, self.tmp = f"{prefix}.out", f"{prefix}.tmp"

    def clear_outputs(self) -> None:
        _renew(self.out)

    def clear_tmp(self) -> None:
        if not self._is_fresh(self.tmp):
            _renew(self.tmp)


def _version(facts: os.stat_result) -> tuple[int, ...]:
    return facts.st_ino, facts.st_mode, facts.st_mtime_ns, facts.st_ctime_ns


def _renew(path: str) -> None:
    remove_tree(path)
    os.mkdir(path, 0o700)


def remove_tree(path: str) -> None:
    """Remove a tree as `rm -rf` does, and also read-only folders, as Go's module cache makes."""
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil

        try:
            shutil.rmtree(path)
        except (OSError, RecursionError):
            import subprocess

            # Python stops at a thousand levels, and at paths that are too long; these do not.
            script = 'chmod -R u+rwx -- "$0"; rm -rf -- "$0"'
            done = subprocess.run(["/bin/sh", "-c", script, path], capture_output=True, check=False)
            if done.returncode:
                raise OSError(0, done.stderr.decode(errors="replace")[-200:], path) from None
    elif os.path.lexists(path):
        os.unlink(path)
