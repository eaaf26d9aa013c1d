"""Valgrind's callgrind, which counts instructions and needs no permission."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from sweepd.plugin import Frame, ParseError, Profile, Profiler
from sweepd_plugins.profilers.symbols import frames_apart, native_frame

# Without the dumps, a forked child would repeat its parent's counts, and an exec would lose them.
_SCRIPT = r"""
need valgrind "install it (Debian: valgrind)"
exec valgrind --quiet --tool=callgrind --trace-children=yes --vgdb=no \
    --separate-callers=24 --separate-recs=1 --dump-before=_Fork --dump-before=fork \
    --dump-before=execve --callgrind-out-file=%q{SWEEPD_PROFILE}/callgrind.out.%p.%n "$@"
"""

_NAMING = re.compile(r"(\w+)=(?:\((\d+)\))? ?(.*)")
_TABLE_OF = {
    **dict.fromkeys(["ob", "cob"], "ob"),
    **dict.fromkeys(["fl", "fi", "fe", "cfi", "cfl"], "fl"),
    **dict.fromkeys(["fn", "cfn"], "fn"),
}


def _own_costs(lines: Iterable[str]) -> dict[tuple[str, str], int]:
    """Sum costs by context (`function'caller'...`) and by the function's source or else binary."""
    costs: dict[tuple[str, str], int] = defaultdict(int)
    names: dict[tuple[str, str], str] = {}
    current = dict.fromkeys(_TABLE_OF, "???")
    key, is_call, is_whole = ("", ""), False, False
    for line in lines:
        if line[0] in "0123456789+-*":
            if not is_call and len(fields := line.split()) > 1:
                costs[key] += int(fields[1])
            is_call = False
        elif line.startswith("calls="):
            is_call = True  # the next line is what the callee cost
        elif line.startswith("totals:"):
            is_whole = True
        elif (naming := _NAMING.match(line)) and naming[1] in _TABLE_OF:
            kind, number, name = naming.groups()
            known = (_TABLE_OF[kind], number)
            current[kind] = names[known] = name or names[known]
            if kind == "fn":
                key = (current["fn"], current["ob" if current["fl"] == "???" else "fl"])
    if costs and not is_whole:
        raise ParseError("a file of counts is cut short; is the disk full?")
    return costs


def _read(files: Mapping[str, Path]) -> Profile:
    costs: dict[tuple[str, str], int] = defaultdict(int)
    for name, path in files.items():
        if name.startswith("callgrind.out"):
            with path.open(encoding="utf-8", errors="replace") as lines:
                for key, cost in _own_costs(lines).items():
                    costs[key] += cost
    if not costs:
        raise ParseError("it counted nothing")
    # A context names no caller's file, but each caller has a context of its own.
    file_of = dict(costs.keys())
    file_of |= {context.partition("'")[0]: file for context, file in costs}
    frames = frames_apart({(context.partition("'")[0], file) for context, file in costs})
    stacks: dict[tuple[Frame, ...], float] = defaultdict(float)
    for (context, file), cost in costs.items():
        chain = context.split("'")
        functions = [(chain[0], file)] + [
            (name, file_of.get("'".join(chain[at:])) or file_of.get(name, ""))
            for at, name in enumerate(chain)
            if at
        ]
        if cost:
            stack = (frames.get(each) or native_frame(*each) for each in reversed(functions))
            stacks[tuple(stack)] += cost
    return Profile(stacks)


PROFILER = Profiler(name="callgrind", script=_SCRIPT, read=_read, unit="instructions", slowdown=100)
