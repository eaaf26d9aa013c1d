"""What a sandboxed item sees of the host, as arguments for bubblewrap."""

import functools
import glob
import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from sweepd.plugin import Json, Refused, Shape
from sweepd_plugins.executors.local import Grants

HOME = "/tmp/home"
_ISOLATION = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL")
# Processes stay in view, so that `teardown` can end a server that `setup` started. The user
# namespace still keeps the memory, environment and files of those outside it out of reach.
_HOST_VIEW = ("--unshare-user", "--cap-drop", "ALL", "--dev-bind", "/", "/")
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
    """Describe the sandbox for the supervisor, which adds each task's own folders."""
    readable = [*_system_paths(), *grants.read, *filter(os.path.exists, shape.visible), *own_files]
    return {
        "program": _program(),
        "arguments": _base(grants, with_paths=False),
        "read": readable,
        "write": [*grants.write, *shape.writable],
        "hide": _real_paths(shape.hidden),
        "sees_host": False,
    }


def check_host_view() -> None:
    _try_it(_program(), _HOST_VIEW)


def host_view_spec(shape: Shape, own_files: Iterable[str]) -> Json:
    """Describe the sandbox for a shape that `sees_host`."""
    readable, hidden = _real_paths(shape.visible), _real_paths(shape.hidden)
    # If a folder above a hidden path were renamed, the next script would find that path in plain
    # view under its new name. A mount point cannot be renamed.
    covered = [*hidden, *readable]
    above = {folder for path in covered for folder in Path(path).parents}
    pinned = [
        str(folder)
        for folder in above
        if folder != folder.parent
        and os.access(folder.parent, os.W_OK)
        and not any(map(folder.is_relative_to, covered))
    ]
    return {
        "program": _program(),
        "arguments": _HOST_VIEW,
        "read": [*readable, *_real_paths(own_files)],
        "write": [*pinned, *(path for path in _real_paths(shape.writable) if path not in covered)],
        "hide": hidden,
        "sees_host": True,
    }


def _real_paths(paths: Iterable[str]) -> list[str]:
    return [os.path.realpath(path) for path in paths if os.path.exists(path)]


def _program() -> str:
    if program := shutil.which("bwrap"):
        return program
    raise Refused("needs bwrap on the daemon's PATH; install the package bubblewrap")


def _system_paths() -> list[str]:
    patterns = [*_SYSTEM, *(f"/etc/{name}" for name in _OF_ETC)]
    return [path for pattern in patterns for path in glob.glob(pattern) if Path(path).exists()]


def _base(grants: Grants, *, with_paths: bool = True) -> list[str]:
    arguments = [*_ISOLATION, "--share-net"] if grants.network else [*_ISOLATION]
    arguments += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--dir", HOME]
    for path in [*_system_paths(), *grants.read, *grants.write] if with_paths else ():
        arguments += ["--ro-bind", path, path]
    return arguments


@functools.lru_cache(maxsize=16)
def _try_it(program: str, arguments: tuple[str, ...]) -> None:
    # Only a success is remembered.
    argv = [program, *arguments, "/bin/sh", "-c", ":"]
    done = subprocess.run(argv, capture_output=True, text=True, env={}, check=False)
    if done.returncode:
        raise Refused(
            f"it cannot start ({done.stderr.strip()}); the paths that it grants must exist, the "
            "daemon's user must be allowed to make user namespaces, and its systemd unit must "
            "not set ProtectKernelTunables, RestrictNamespaces or RestrictSUIDSGID. On Ubuntu "
            "24.04, AppArmor must also have a profile for bwrap; see local.md in the manual"
        )
