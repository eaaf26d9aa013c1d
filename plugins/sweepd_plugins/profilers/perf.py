"""Linux's `perf`, on the CPU clock, which needs no hardware counters."""

import functools
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from sweepd.plugin import Frame, ParseError, Profile, Profiler
from sweepd_plugins.profilers.symbols import native_frame

# Stacks are unwound from DWARF, since optimised builds have no frame pointers. They are resolved
# and counted on the spot: only there are the binaries, and the recording is too large to keep.
# No shell stands before the command: perf can confuse its C library with the command's own.
# Only with --verbose does perf print parameters, which tell the overloads of a function apart.
_SCRIPT = r"""
need perf "install it (Debian: linux-perf), or use --profiler callgrind"
need awk "install it"
data=$TMPDIR/sweepd-perf
rm -f "$data".*
perf record --quiet --event cpu-clock --freq "${PROFILE_RATE:-999}" --call-graph dwarf \
    --no-buildid --no-buildid-cache --no-bpf-event --output "$data.data" -- "$@"
status=$?
if [ "$status" != 0 ] && ! said=$(perf record --event cpu-clock --freq "${PROFILE_RATE:-999}" \
    --no-buildid --no-buildid-cache --no-bpf-event --output "$data.data" true 2>&1); then
    level=$(cat /proc/sys/kernel/perf_event_paranoid)
    said=$(printf '%s\n' "$said" | head -n 3 | tr '\n' ' ')
    fail "perf cannot record here. It needs kernel.perf_event_paranoid at 2 or less (it is $level) \
and, in a container, CAP_PERFMON; --profiler callgrind needs neither. perf said: $said"
fi
[ "$status" = 0 ] || exit "$status"
{
    perf script --verbose --input "$data.data" --fields period,ip,sym,symoff,dso --no-inline \
        --show-lost-events --kallsyms /dev/null 2>"$data.said" && : >"$data.read"
} | awk '
    function hex(text,  at, sum) {
        for (at = 1 + 2 * (text ~ /^0x/); at <= length(text); at++)
            sum = sum * 16 + index("0123456789abcdef", substr(text, at, 1)) - 1
        return sum
    }
    # Notes the source of each static function of C or C++ that shares its name, by its offset.
    function read_symbols(binary,  command, line, f, shift, source, units, name, at, own,
                          place, owners, names, sources) {
        command = binary
        gsub(/[^-+\/._[:alnum:]]/, "\\\\&", command)
        command = "readelf -lsW " command " 2>/dev/null"
        while ((command | getline line) > 0) {
            split(line, f, " ")
            name = f[8]
            sub(/\..*/, "", name)
            if (f[1] == "LOAD" && line ~ /E 0x/) shift = hex(f[3]) - hex(f[2])
            else if (f[4] == "FILE") {
                source = f[8] ~ /\.(c|cc|cpp|cxx|C)$/ ? f[8] : ""
                if (++units[source] > 1 && source) source = source " " units[source]
            } else if (f[4] != "FUNC" || f[7] == "UND") continue
            else if (f[5] != "LOCAL") { if (name in own) owners[name]++ }
            else if (source) {
                if (f[8] !~ /\.(cold|part|constprop|isra|localalias)/) own[name]
                if (!((name, source) in place)) owners[name]++
                place[name, source]
                at = sprintf("%.0f", hex(f[2]) - shift)
                names[at] = name
                sources[at] = source
            }
        }
        close(command)
        for (at in names) if (owners[names[at]] > 1) source_of[binary, at] = sources[at]
    }
    function frame(text,  start, binary, symbol) {
        start = hex($1)
        sub(/^[ \t]*[0-9a-f]+ /, "", text)
        if (!match(text, /\+0x[0-9a-f]+ \(/)) return text
        start = sprintf("%.0f", start - hex(substr(text, RSTART + 1, RLENGTH - 3)))
        symbol = substr(text, 1, RSTART - 1)
        binary = substr(text, RSTART + RLENGTH, length(text) - RSTART - RLENGTH)
        if (binary ~ /^\// && !is_read[binary]++) read_symbols(binary)
        if ((binary, start) in source_of) return symbol " (" binary ") in " source_of[binary, start]
        return symbol " (" binary ")"
    }
    /PERF_RECORD_LOST/ { lost += $NF; next }
    /^\tffff/ { if (!stack) stack = "\tany ([kernel])"; next }
    /^\t/ { if (!($0 in frames)) frames[$0] = frame($0); stack = stack "\t" frames[$0]; next }
    NF { period = $1; next }
    period { spent[stack] += period; samples++; stack = ""; period = 0 }
    END {
        printf "%.0f %.0f\n", samples, lost
        for (stack in spent) printf "%.0f%s\n", spent[stack], stack
    }' >"$SWEEPD_PROFILE/stacks" || exit
rm -f "$data.data"
[ -e "$data.read" ] || fail "perf script could not read the recording; is \$TMPDIR full? \
perf said: $(tail -n 1 "$data.said")"
"""

_FRAME = re.compile(r"(.*?) \(([/\[].*)\)(?: in (.+))?")
_KERNEL = Frame("[kernel]", "")
# Unwinding loses its way among these in some runs, which would give `main` two places in a graph.
_BEFORE_MAIN = {"_start", "__libc_start_main", "__libc_start_main_impl", "__libc_start_call_main"}
_LOSS_WORTH_A_NOTE = 0.1


@functools.lru_cache(maxsize=2**16)
def _frame(text: str) -> Frame | None:
    """Read a frame. Return None in the kernel, whose time goes to the function that entered it."""
    found = _FRAME.fullmatch(text)
    symbol, path, source = found.groups() if found else (text, "", None)
    is_module = path.startswith("[") and not path.startswith(("[vdso", "[unknown", "[anon", "[JIT"))
    if is_module or "/vmlinux" in path or re.search(r"\.ko(\.\w+)?$", path):
        return None
    frame = native_frame(symbol, path)
    return frame._replace(name=f"{frame.name} ({source})") if source else frame


def _read(files: Mapping[str, Path]) -> Profile:
    if "stacks" not in files:
        raise ParseError("it left no stacks")
    stacks: dict[tuple[Frame, ...], float] = defaultdict(float)
    with files["stacks"].open(encoding="utf-8", errors="replace", newline="\n") as lines:
        samples, lost = map(int, next(lines).split())
        # Samples are lost when perf itself is kept waiting, whatever the command is doing.
        seconds = 1e-9 * (1 + lost / max(samples, 1))
        for line in lines:
            nanoseconds, *innermost_first = line.rstrip("\n").split("\t")
            stack = [frame for text in reversed(innermost_first) if (frame := _frame(text))]
            while len(stack) > 1 and (stack[0] == ("", "") or stack[0].name in _BEFORE_MAIN):
                del stack[0]
            nothing = _KERNEL if innermost_first else Frame("", "")
            stacks[tuple(stack) or (nothing,)] += int(nanoseconds) * seconds
    note = "perf lost over a tenth of its samples; set a lower PROFILE_RATE under [env]."
    notes = [note] if lost > _LOSS_WORTH_A_NOTE * (samples + lost) else []
    return Profile(stacks, notes, sum(stacks.values()) / max(samples, 1))


PROFILER = Profiler(name="perf", script=_SCRIPT, read=_read)
