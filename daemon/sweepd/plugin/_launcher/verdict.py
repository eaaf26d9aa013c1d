"""What the facts in an `end` frame mean."""

import re
from collections.abc import Mapping

from sweepd.model.base.values import Machine, Outcome
from sweepd.plugin._executor import Observation
from sweepd.plugin._work import Shape

# /proc/uptime counts hundredths, and is read a moment apart from the wall clock.
_CLOCKS_MAY_DIFFER = 0.25
_STEPS = {
    "command": "the command",
    "warmup": "a warm-up",
    "before": "`before`",
    "after": "`after`",
    "solo": "the command, run alone",
    "counting": "the command, while counted",
}


def judge(position: int, facts: Mapping[str, str], shape: Shape) -> Observation:
    outcome, reason = _outcome(facts, shape)
    status = facts.get("status") if facts.get("step") != "outputs" else None
    code = status or facts.get("code")
    return Observation(
        position=position,
        state="ended",
        outcome=outcome,
        reason=reason,
        exit_code=int(code) if code else None,
        wall_time=_wall_time(facts.get("began", ""), facts.get("ended", "")),
        cpu_time=_cpu_time(facts.get("cpu", "")),
        measures=_measures(facts),
        machine=_machine(facts.get("machine", "")),
    )


def _measures(facts: Mapping[str, str]) -> dict[str, float]:
    found = {
        "solo.wall_time": _wall_time(facts.get("solo.began", ""), facts.get("solo.ended", "")),
        "solo.cpu_time": _cpu_time(facts.get("solo.cpu", "")),
        "cpu_tick": int(facts["tick"]) / 1000 if "tick" in facts else None,
    }
    found |= {name: int(text) for name, text in facts.items() if name.startswith("instructions.")}
    return {name: value for name, value in found.items() if value is not None}


def _machine(fact: str) -> Machine | None:
    """`CORES,KERNEL,WORD,WORD...`, where the words name the CPU."""
    found = re.fullmatch(r"([0-9]{1,6}),([^,]*),?(.*)", fact)
    if not found or not (found[2] or found[3]):
        return None
    return Machine.named(found[3].replace(",", " "), int(found[1]), found[2])


def _outcome(facts: Mapping[str, str], shape: Shape) -> tuple[Outcome, str]:
    step = _STEPS.get(facts.get("step", "").rstrip("0123456789"), "it")
    stretch = shape.executions().get(facts.get("step", ""), 1)
    match facts.get("fault"):
        case None:
            return "succeeded", ""
        case "exit":
            hint = " (program not found)" if facts["status"] == "127" else ""
            where = "" if facts.get("step") == "command" else f"{step}: "
            return "failed", f"{where}exit code {facts['status']}{hint}"
        case "timeout":
            return (
                "timed_out",
                f"{step} ran past the timeout of {(shape.timeout or 0) * stretch:g}s",
            )
        case "idle":
            return (
                "timed_out",
                f"{step} printed nothing for {(shape.idle_timeout or 0) * stretch:g}s",
            )
        case "oom":
            return "out_of_memory", f"{step} ran out of memory; raise resources.memory"
        case "stage":
            return "infra_failed", "its folder and inputs could not be made ready; see its log"
        case "send":
            return "infra_failed", "its outputs could not be sent; see its log"
        case "pack":
            return "failed", "its outputs could not be packed; see its log"
        case "bulky":
            return "failed", (
                f"its outputs ({facts['status']} bytes) are too large to travel in the job's log; "
                "configure S3 storage, or write less to $SWEEPD_OUT"
            )
        case "vanished":
            return "infra_failed", f"the process that watched {step} died, or the disk is full"
        case fault:
            return "malformed", f"the launcher reported an unknown fault, {fault!r}"


def _wall_time(began: str, ended: str) -> float | None:
    """Each is `WALL/STEADY`. The wall clock is finer, but is not believed if it was set."""
    wall, steady = (
        float(end) - float(start) if start and end else None
        for start, end in zip(_clocks(began), _clocks(ended), strict=True)
    )
    if steady is not None and (wall is None or wall < 0 or abs(wall - steady) > _CLOCKS_MAY_DIFFER):
        return round(steady, 2)
    return None if wall is None or wall < 0 else round(wall, 6)


def _clocks(stamp: str) -> tuple[str, str]:
    # bash writes its clock with the locale's decimal mark.
    wall, _, steady = stamp.replace(",", ".").partition("/")
    return wall, steady


def _cpu_time(times: str) -> float | None:
    parts = re.findall(r"(\d+)m(\d+(?:\.\d+)?)s", times.replace(",", "."))
    return round(sum(int(m) * 60 + float(s) for m, s in parts), 6) if len(parts) == 2 else None
