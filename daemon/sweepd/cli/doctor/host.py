"""What could disturb a measurement on the host where the job ran, from the facts it printed."""

from collections.abc import Iterator, Mapping

from sweepd.cli.doctor.checks import Check

BUSY_CPUS, BUSY_SHARE, STOLEN_SHARE = 0.3, 0.05, 0.02
_CPUS = "/sys/devices/system/cpu"
_UNSEEN = "the host does not show it, as is usual in a virtual machine"
_STEADIER = "or compare with --duet or --metric instructions"


def host_checks(facts: Mapping[str, str], *, is_local: bool) -> Iterator[Check]:
    yield _governor(set(facts.get("governors", "").split()))
    yield _turbo(facts.get("no_turbo", ""), facts.get("boost", ""))
    yield _smt(facts.get("smt", ""), is_local)
    yield _load(facts)
    yield _counters(facts.get("counter", ""))
    yield _duet(facts, is_local)


def _governor(governors: set[str]) -> Check:
    if others := sorted(governors - {"performance"}):
        fix = "run `cpupower frequency-set -g performance`"
        return Check("governor", "warning", f"{', '.join(others)} varies the clock; {fix}")
    return Check("governor", "ok", "performance" if governors else _UNSEEN)


def _turbo(no_turbo: str, boost: str) -> Check:
    if no_turbo == "0" or (boost == "1" and not no_turbo):
        fix = f"1 to {_CPUS}/intel_pstate/no_turbo" if no_turbo else f"0 to {_CPUS}/cpufreq/boost"
        return Check("turbo", "warning", f"on, so the clock follows the heat; write {fix}")
    return Check("turbo", "ok", "off" if no_turbo or boost else _UNSEEN)


def _smt(active: str, is_local: bool) -> Check:
    if active == "1":
        fix = f"write off to {_CPUS}/smt/control"
        fix += ", or set `core_per_slot = true` on the executor" * is_local
        return Check("smt", "warning", f"on, so two threads of a core slow each other; {fix}")
    return Check("smt", "ok", "off" if active else _UNSEEN)


def _load(facts: Mapping[str, str]) -> Check:
    """From the first line of /proc/stat, before and after a second in which the job slept."""
    try:
        before, after = (facts[key].split()[1:9] for key in ("ticks_before", "ticks_after"))
        ticks = [int(late) - int(early) for early, late in zip(before, after, strict=True)]
        _, _, _, idle, waiting, _, _, stolen = (each / sum(ticks) for each in ticks)
        cpus = int(facts["cpus"])
    except (KeyError, ValueError, ZeroDivisionError):
        return Check("load", "warning", "not known, because /proc/stat cannot be read there")
    busy = max(1 - idle - waiting - stolen, 0)
    found = f"other work kept {busy * cpus:.1f} of {cpus} CPUs busy"
    if stolen > STOLEN_SHARE:
        found += f", and the hypervisor took {stolen:.0%} of their time"
        return Check("load", "warning", f"{found}; use a dedicated host, {_STEADIER}")
    if busy * cpus > BUSY_CPUS and busy > BUSY_SHARE:
        return Check("load", "warning", f"{found}; stop it, {_STEADIER}")
    return Check("load", "ok", found)


def _counters(counter: str) -> Check:
    if counter == "hardware":
        return Check("counters", "ok", "perf counts instructions in hardware")
    if counter == "valgrind":
        found = "valgrind counts instructions; perf with hardware counters would be much faster"
        return Check("counters", "ok", found)
    fix = "install valgrind, or perf with kernel.perf_event_paranoid at 2 or less"
    return Check("counters", "warning", f"nothing can count instructions; {fix}")


def _duet(facts: Mapping[str, str], is_local: bool) -> Check:
    if not (is_local or facts.get("pins")):
        return Check("duet", "warning", "a job cannot be kept on one core; install taskset")
    if not (is_local or facts.get("bash")):
        return Check("duet", "warning", "CPU time is counted in steps of 10 ms; install bash")
    return Check("duet", "ok", "two builds can share one core")
