"""py-spy, which samples the stacks of CPython from outside."""

import json
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

from sweepd.plugin import Frame, ParseError, Profile, Profiler

# py-spy drops its command's exit status, and kills the command whenever no Python is running, as
# between two lines of a script. So its command is this Python, which runs the real one.
_PARENT = """\
import os, sys, time
said, *argv = sys.argv[1:]
while not os.path.getsize(said):
    time.sleep(0.01)
# py-spy looks for new processes now and every 0.1 s, and gives each another 0.1 s to become
# Python. So a command that starts just after a look has the longest.
time.sleep(0.02)
plain = ["sh", "-c", 'exec "$@" >&3 2>&4 3>&- 4>&-', "sh", *argv]
import _signal
child = os.posix_spawnp("sh", plain, os.environ, setsigdef=[_signal.SIGPIPE, _signal.SIGXFSZ])
_, status, used = os.wait4(child, 0)
with open(os.environ["SWEEPD_PROFILE"] + "/facts", "w") as facts:
    roots = os.getcwd(), os.environ.get("SWEEPD_BUILT", "")
    print(os.getpid(), used.ru_utime + used.ru_stime, *roots, sep="\\n", file=facts)
with open(said + ".status", "w") as file:
    print(os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status), file=file)
"""

# A name from py-spy lacks its class before Python 3.11, and can stand for several lambdas or for
# both halves of a property. Only here are the sources, which show the namesakes that did not run
# as well, so that each function has the same number in every execution.
_NAMER = """\
import collections, importlib.machinery, json, sys
def functions(code, scope):
    for own in code.co_consts:
        if isinstance(own, type(code)):
            yield own.co_firstlineno, own.co_name, getattr(own, "co_qualname", scope + own.co_name)
            yield from functions(own, scope + own.co_name + ".")
with open(sys.argv[1], encoding="utf-8") as file:
    frames = json.load(file)["shared"]["frames"]
names = {}
for path in {frame["file"] for frame in frames}:
    try:
        module = importlib.machinery.SourceFileLoader("any", path).get_code("any")
    except Exception:
        continue
    seen = collections.Counter()
    for line, short, name in sorted(set(functions(module, ""))):
        seen[name] += 1
        names[path, line, short] = name if seen[name] == 1 else "%s (%d)" % (name, seen[name])
keys = [(each["file"], each["line"], each["name"].rpartition(".")[2]) for each in frames]
json.dump([names.get(key) for key in keys], sys.stdout)
"""

_SCRIPT = rf"""
need py-spy "install it (pip install py-spy), or use --profiler perf"
case ${{1##*/}} in python*) python=$1 ;; *) python=python3 ;; esac
need "$python" "install it, or use --profiler perf"
python=$("$python" -ISc 'import sys; print(sys.executable)') || exit
said=$TMPDIR/sweepd-py-spy
rm -f "$said.status"
py-spy record --subprocesses --nonblocking --function --rate "${{PROFILE_RATE:-500}}" \
    --format speedscope --output "$SWEEPD_PROFILE/speedscope.json" -- \
    "$python" -ISc {shlex.quote(_PARENT)} "$said" "$@" 3>&1 4>&2 >"$said" 2>"$said.errors"
[ -s "$said.status" ] || fail "py-spy cannot record here. It needs a Python that it knows, \
kernel.yama.ptrace_scope at 1 or less and, in a container, CAP_SYS_PTRACE. \
py-spy said: $(head -n 2 "$said.errors" | tr '\n' ' ')"
"$python" -ISBc {shlex.quote(_NAMER)} "$SWEEPD_PROFILE/speedscope.json" \
    >"$SWEEPD_PROFILE/names.json" 2>"$said.errors" || rm -f "$SWEEPD_PROFILE/speedscope.json"
exit "$(cat "$said.status")"
"""

_PYTHON = re.compile(r"(?<![\w.-])(python[\d.]*|pytest|asv)(?![\w./-])|\.py\b")
_LIBRARIES = re.compile(r".*/(?:(?:site|dist)-packages|lib/python[\d.]+t?)/")
_SURELY_SAMPLED_SECONDS = 0.2
_MISSES = (
    "It misses a process's first 0.1 s or so, all that is not Python, and a Python that a slow "
    "wrapper starts; name the interpreter itself, give it more work, or use --profiler perf."
)


def _short(path: str, roots: Sequence[str]) -> str:
    if library := _LIBRARIES.match(path):
        return path[library.end() :]
    for root in filter(None, roots):
        if path.startswith(f"{root}/"):
            return path[len(root) + 1 :]
    return "/".join(path.lstrip("/").split("/")[-2:])


def _read(files: Mapping[str, Path]) -> Profile:
    if not {"facts", "speedscope.json"} <= files.keys():
        raise ParseError("it left no samples")
    parent, cpu_time, *roots = files["facts"].read_text(errors="replace").splitlines()
    recorded = json.loads(files["speedscope.json"].read_bytes())
    # An execution that was under way during an upgrade has only py-spy's own names.
    names = json.loads(files["names.json"].read_bytes()) if "names.json" in files else []
    # Frames with no file stand for processes.
    frames = [
        Frame(name or each["name"], _short(each["file"], roots)) if each["file"] else None
        for name, each in zip_longest(names, recorded["shared"]["frames"])
    ]
    stacks: dict[tuple[Frame, ...], float] = defaultdict(float)
    period = next((each for thread in recorded["profiles"] for each in thread["weights"]), 0.0)
    for thread in recorded["profiles"]:
        if not thread["name"].startswith(f"Process {parent} "):
            for numbers, count in Counter(map(tuple, thread["samples"])).items():
                if stack := tuple(filter(None, map(frames.__getitem__, numbers))):
                    stacks[stack] += count * period
    seen, used = sum(stacks.values()), float(cpu_time)
    if not seen and used > _SURELY_SAMPLED_SECONDS:
        # As a profile it would say that every function cost nothing.
        raise ParseError(f"it saw none of the command's work. {_MISSES}")
    if seen > used:
        # py-spy also counts a thread that is waiting for a CPU, which is the neighbours' doing.
        stacks = {stack: cost * used / seen for stack, cost in stacks.items()}
    note = f"py-spy saw under half of the command's CPU time. {_MISSES}"
    return Profile(stacks, [note] if seen < used / 2 else [], period)


PROFILER = Profiler(
    name="py-spy", script=_SCRIPT, read=_read, suits=lambda command: bool(_PYTHON.search(command))
)
