"""Calls the C library for what Python's `os` module does not offer in every build.

A Python that was built against an old C library, as conda-forge's is, has neither
`posix_spawn(setsid=True)` nor `memfd_create`, even on a host whose own library has both.
`subprocess` could start a session, but it is slower and would make the supervisor larger.
"""

import ctypes
import errno
import os
import signal

# These have the same values in glibc and musl.
POSIX_SPAWN_SETSIGDEF = 0x04
POSIX_SPAWN_SETSID = 0x80
MFD_CLOEXEC = 1
PR_SET_CHILD_SUBREAPER = 36

# Python ignores some of these, and nohup or a background shell job others.
INHERITABLY_IGNORED = (
    signal.SIGTERM,
    signal.SIGPIPE,
    signal.SIGXFSZ,
    signal.SIGINT,
    signal.SIGHUP,
    signal.SIGQUIT,
)

_libc = ctypes.CDLL(None, use_errno=True)
# Room for any of the library's opaque structures, of which the largest takes 336 bytes.
_Opaque = ctypes.c_uint64 * 64


def adopt_orphans() -> bool:
    """Become the parent of every orphaned descendant, and tell whether the kernel agreed."""
    return not _libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def memory_file(name: str) -> int:
    """Return the descriptor of a new file that is on no disk."""
    descriptor: int = _libc.memfd_create(name.encode(), MFD_CLOEXEC)
    if descriptor < 0:
        _check(ctypes.get_errno())
    return descriptor


class Spawner:
    """Starts programs, each in a session of its own and with the usual signals not ignored."""

    def __init__(self) -> None:
        self._actions: dict[tuple[tuple[int, int], ...], object] = {}
        self._attributes, signals = _Opaque(), _Opaque()
        _libc.sigemptyset(signals)
        for number in INHERITABLY_IGNORED:
            _libc.sigaddset(signals, number)
        _check(_libc.posix_spawnattr_init(self._attributes))
        _check(_libc.posix_spawnattr_setsigdefault(self._attributes, signals))
        flags = POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID
        _check(_libc.posix_spawnattr_setflags(self._attributes, flags))

    def spawn(
        self, program: str, argv: list[str], env: dict[str, str], descriptors: dict[int, int]
    ) -> int:
        """Start a program and return its id. `descriptors` maps its descriptors to ours."""
        arguments, variables = _strings(argv), _strings([*map("=".join, env.items())])
        pid, path = ctypes.c_int(), os.fsencode(program)
        actions = self._actions_for(tuple(descriptors.items()))
        error = _libc.posix_spawn(
            ctypes.byref(pid), path, actions, self._attributes, arguments, variables
        )
        _check(error, program)
        return pid.value

    def _actions_for(self, pairs: tuple[tuple[int, int], ...]) -> object:
        # The same few descriptor numbers come round for every item.
        if pairs not in self._actions:
            actions = _Opaque()
            _check(_libc.posix_spawn_file_actions_init(actions))
            for theirs, ours in pairs:
                _check(_libc.posix_spawn_file_actions_adddup2(actions, ours, theirs))
            self._actions[pairs] = actions
        return self._actions[pairs]


def _strings(words: list[str]) -> "ctypes.Array[ctypes.c_char_p]":
    """Return C strings in an array that ends with a null pointer."""
    encoded = os.fsencode("\0".join(words)).split(b"\0")  # far quicker than one at a time
    if len(encoded) > len(words):
        raise OSError(errno.EINVAL, "an argument or a variable holds a NUL byte")
    array = (ctypes.c_char_p * (len(encoded) + 1))()
    array[:-1] = [*encoded]
    return array


def _check(error: int, filename: str | None = None) -> None:
    if error:
        raise OSError(error, os.strerror(error), filename)
