"""Whether the other end of a TCP connection is someone who could use the Unix socket instead."""

import contextlib
import os
import pwd
import socket
import stat
import struct
from pathlib import Path
from typing import NamedTuple

from sweepd.engine.runs.confinement import has_confined_runs
from sweepd.model.config.places import SOCKET_NAME

Address = tuple[str, int]

# The kernel's side of this exchange is described in sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ANY_STATE, _NO_COOKIE, _TCP_LISTEN = 0xFFFFFFFF, b"\xff" * 8, 10
_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBxxI4s16s16s4x8s")
_REPLY = struct.Struct("=xB62xII")


class _Peer(NamedTuple):
    user: int
    inode: int


def may_use_socket(client: Address, server: Address, state_dir: Path) -> bool:
    """False whenever it cannot be told, as for a client on another host."""
    try:
        peer = _peer(client, server)
        if not (peer and _is_allowed(peer.user, (state_dir / SOCKET_NAME).stat())):
            return False
    except (OSError, KeyError):
        return False
    # Code in a sandbox runs as the daemon's user too, and may share the host's network.
    may_be_confined = peer.user == os.geteuid() and has_confined_runs(state_dir)
    return not may_be_confined or _is_held_outside_sandboxes(peer.inode)


def _peer(client: Address, server: Address) -> _Peer | None:
    """Ask the kernel who owns the client's end of the connection."""
    family = socket.AF_INET6 if ":" in client[0] else socket.AF_INET
    ports = struct.pack("!HH", client[1], server[1])
    hosts = [socket.inet_pton(family, host) for host, _ in (client, server)]
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ANY_STATE, ports, *hosts, _NO_COOKIE)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(header + request)
        reply = kernel.recv(8192)
    if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, user, inode = _REPLY.unpack_from(reply, _HEADER.size)
    # An end that was closed has no inode and seems to be root's. For one that is gone, the kernel
    # answers with whatever listens on its port.
    return _Peer(user, inode) if inode and state != _TCP_LISTEN else None


def _is_allowed(user: int, socket_file: os.stat_result) -> bool:
    if user in (0, socket_file.st_uid):
        return True
    if not socket_file.st_mode & stat.S_IWGRP:
        return False
    account = pwd.getpwuid(user)
    return socket_file.st_gid in os.getgrouplist(account.pw_name, account.pw_gid)


def _is_held_outside_sandboxes(inode: int) -> bool:
    """A sandbox has a user namespace of its own, which its processes cannot leave."""
    ours, wanted = os.readlink("/proc/self/ns/user"), f"socket:[{inode}]"
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            if os.readlink(f"/proc/{pid}/ns/user") != ours:
                continue
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    if os.readlink(f"/proc/{pid}/fd/{descriptor}") == wanted:
                        return True
    return False
