"""What other users of this host may do. Whoever may write to the socket may use the daemon."""

import os
import pwd
import stat

OWN_DAEMON = "add `--config /dev/null` to use a daemon of your own"
"""The advice for a user whose files the daemon cannot use."""


def may_write(user: int, file: os.stat_result) -> bool:
    """Whether a user owns a file or is in a group that may write to it."""
    if user in (0, file.st_uid):
        return True
    if not file.st_mode & stat.S_IWGRP:
        return False
    try:
        account = pwd.getpwuid(user)
    except KeyError:
        return False
    return file.st_gid in os.getgrouplist(account.pw_name, account.pw_gid)
