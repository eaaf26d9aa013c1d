"""What a sandboxed item sees of the host, as arguments for bubblewrap."""

import functools
import glob
import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from sweepd.plugin import Json, Refused, Shape
from sweepd_plugins.executors.local.settings import Grants

HOME = "/tmp/home"
_ISOLATION = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib*", "/sys")
# The rest of /etc holds the host's keys and other programs' passwords.
_OF_ETC = (
    *("alternatives", "ld.so.*", "passwd", "group", "nsswitch.conf", "hosts", "resolv.conf"),
    *("protocols", "services", "localtime", "os-release", "mime.types", "fonts"),
    *("ssl/certs", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs", "crypto-policies"),
    *("java*", "perl", "python3*"),
)


def check_sandbox(grants: Grants, executor: str) -> None:
    try:
        _try_it(_program(), tuple(_base(grants)))
    except Refused as error:
        raise Refused(f"executors.{executor}.sandbox: {error}") from None


def sandbox_spec(grants: Grants, shape: Shape, own_files: Iterable[str]) -> Json:
    """For the supervisor, which adds each task's own folders."""
    readable = [*_system_paths(), *grants.read, *filter(os.path.exists, shape.visible), *own_files]
    return {
        "program": _program(),
        "arguments": _base(grants, with_paths=False),
        "read": readable,
        "write": grants.write,
        "hide": [os.path.realpath(path) for path in shape.hidden if os.path.exists(path)],
    }


def _program() -> str:
    if program := shutil.which("bwrap"):
        return program
    raise Refused("needs bwrap on the daemon's PATH; install the package bubblewrap")


def _system_paths() -> list[str]:
    patterns = [*_SYSTEM, *(f"/etc/{name}" for name in _OF_ETC)]
    return [path for pattern in patterns for path in glob.glob(pattern) if Path(path).exists()]


def _base(grants: Grants, *, with_paths: bool = True) -> list[str]:
    arguments = [*_ISOLATION, *["--share-net"] * grants.network]
    arguments += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--dir", HOME]
    for path in [*_system_paths(), *grants.read, *grants.write] if with_paths else ():
        arguments += ["--ro-bind", path, path]
    return arguments


@functools.lru_cache(maxsize=16)
def _try_it(program: str, arguments: tuple[str, ...]) -> None:
    """Only a success is remembered."""
    argv = [program, *arguments, "/bin/sh", "-c", ":"]
    done = subprocess.run(argv, capture_output=True, text=True, env={}, check=False)
    if done.returncode:
        raise Refused(
            f"it cannot start ({done.stderr.strip()}); the paths that it grants must exist, the "
            "daemon's user must be allowed to make user namespaces, and its systemd unit must "
            "not set ProtectKernelTunables or RestrictNamespaces"
        )
