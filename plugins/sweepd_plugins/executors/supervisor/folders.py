"""A slot's `$SWEEPD_OUT` and `$TMPDIR`."""

import os


class Folders:
    """Folders that a task left untouched serve the next one: making them costs more than `true`."""

    def __init__(self, prefix: str) -> None:
        self.out, self.tmp = f"{prefix}.out", f"{prefix}.tmp"
        os.mkdir(self.out, 0o700)
        os.mkdir(self.tmp, 0o700)

    def has_outputs(self) -> bool:
        return os.path.isdir(self.out) and not _is_fresh(self.out)

    def hand_over_outputs(self, target: str) -> bool:
        """Move the outputs, if there are any, and leave a fresh folder."""
        if _is_fresh(self.out):
            return False
        found = os.path.isdir(self.out) and not os.path.islink(self.out)
        if found:
            os.chmod(self.out, 0o700)
            os.rename(self.out, target)
        _renew(self.out)
        return found

    def rename(self, prefix: str) -> None:
        """A process that escaped must not reach the next task's folders by the old paths."""
        os.rename(self.out, f"{prefix}.out")
        os.rename(self.tmp, f"{prefix}.tmp")
        self.out, self.tmp = f"{prefix}.out", f"{prefix}.tmp"

    def clear_outputs(self) -> None:
        _renew(self.out)

    def clear_tmp(self) -> None:
        if not _is_fresh(self.tmp):
            _renew(self.tmp)


def _is_fresh(path: str) -> bool:
    try:
        return os.lstat(path).st_mode & 0o170777 == 0o040700 and not os.listdir(path)
    except OSError:
        return False


def _renew(path: str) -> None:
    remove_tree(path)
    os.mkdir(path, 0o700)


def remove_tree(path: str) -> None:
    """Like `rm -rf`, but read-only folders, as Go's module cache makes, go too."""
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
