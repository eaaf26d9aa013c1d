"""Who may use the daemon's Unix socket, and so may run code as its user."""

import os
import pwd
import stat


def may_connect(user: int, socket_file: os.stat_result) -> bool:
    """Raises `KeyError` for a user who has no account."""
    if user in (0, socket_file.st_uid):
        return True
    if not socket_file.st_mode & stat.S_IWGRP:
        return False
    account = pwd.getpwuid(user)
    return socket_file.st_gid in os.getgrouplist(account.pw_name, account.pw_gid)
