"""Puts a profile into words, the same in a terminal, a message and a page."""

from collections.abc import Iterator

from sweepd.analysis.phrases import printable, quantity
from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.values import Json
from sweepd.model.base.words import shortened

MAX_FUNCTION_NAME = 120
UNNAMED = "[unknown]"
LESS_NOISE = (
    "Raise compare.profile_time, or give `sweepd profile` a longer --max-time, "
    "or use a quieter machine."
)
_NEARLY_ALL, _HARDLY_ANY = 0.9, 0.05
_COUNTS = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def profile_lines(profile: Json | None, most: int = 3) -> list[str]:
    """Name the functions that changed most, and say how far they explain the change.

    Each is one line, with users' text in it: escape it for Markdown. No profile gives no lines.
    """
    if not profile:
        return []
    unit = profile["unit"]
    changed = changed_functions(profile)
    lines = [
        f"{title(each)}: {signed(each['change'], unit)} ({cost_interval(each, unit)})"
        for each in changed[:most]
    ]
    if len(changed) > most:
        lines[-1] += f", and {len(changed) - most} more changed"
    return [printable(line) for line in (*lines, *remarks(profile))]


def changed_functions(profile: Json) -> list[Json]:
    return [each for each in profile["functions"] if each["significant"]]


def heading(profile: Json, reply: Json | None = None) -> str:
    """Return a profile's heading. If the profile is part of a `reply`, that labels the builds."""
    labels = [BuildLabel.of(build, reply or profile) for build in profile["builds"] if build]
    builds = " against ".join(each.short for each in reversed(labels))
    runs = "pairs" if len(profile["builds"]) == 2 else "runs"
    how = profile["profiler"]
    if profile["pairs"]:
        how += f", {profile['pairs']} {runs}"
    if benchmark := profile["params"].get("benchmark"):
        builds = ", ".join(filter(None, [clipped(str(benchmark)), builds]))
    return f"Profile of {builds} ({how})" if builds else f"Profile ({how})"


def title(function: Json) -> str:
    name, file = clipped(function["name"]), clipped(function["file"])
    return f"{name} in {file}" if file else name


def clipped(name: str) -> str:
    return shortened(name, MAX_FUNCTION_NAME)


def cost(value: float | None, unit: str) -> str:
    """Format a cost. A count leaves out its unit, which `remarks` gives."""
    if value is None or unit == "seconds":
        return quantity(value, unit)
    size, suffix = next((each for each in _COUNTS if abs(value) >= each[0]), (1, ""))
    return quantity(value / size, "") + suffix


def signed(value: float | None, unit: str) -> str:
    return f"+{cost(value, unit)}" if (value or 0) > 0 else cost(value, unit)


def cost_interval(entry: Json, unit: str) -> str:
    low, high = entry["low"], entry["high"]
    return "-" if low is None or high is None else f"{signed(low, unit)} to {signed(high, unit)}"


def standing(function: Json) -> str:
    """Say whether a function is new or gone, and what was inlined into it."""
    only_in = {"head": "new", "base": "gone"}.get(function["only_in"] or "", "")
    said = [only_in] if only_in and function["significant"] else []
    if function["inlined"]:
        said.append(clipped(f"includes {', '.join(function['inlined'])}, inlined in one build"))
    return "; ".join(said)


def remarks(profile: Json) -> Iterator[str]:
    if profile["error"]:
        yield f"No profile: {profile['error']}"
        return
    if len(profile["builds"]) == 2:
        yield _explanation(profile)
    if profile["unit"] != "seconds":
        yield f"Costs are in {profile['unit']}."
    yield from profile["notes"]


def _explanation(profile: Json) -> str:
    measured, share = profile["measured"], profile["explained"]
    count = len(changed_functions(profile))
    subject = "The function that changed explains" if count == 1 else None
    subject = subject or f"The {count} functions that changed explain"
    if share is None:
        found = "" if count else "No function was shown to change. "
        return f"{found}With no profiler, the time was not shown to change."
    change = f"the measured {signed(measured['change'], 'seconds')} of {measured['metric']}"
    if share >= _NEARLY_ALL:
        return f"{subject} about all of {change}."
    text = f"{subject} about {round(share, 1) or share:.0%} of {change}."
    if share < _HARDLY_ANY:
        text = f"No function was shown to explain {change}."
    cpu = measured["cpu_change"]
    if cpu is not None and cpu / measured["change"] < 0.5:
        return (
            f"{text} CPU time changed by {signed(cpu, 'seconds')}, so most of it is waiting (for "
            "I/O, a lock, another process or a CPU), which a profile does not see."
        )
    if share < 0.5:
        # If noise hid every function, one of the profile's notes says what to do.
        advice = f" {LESS_NOISE}" if count else ""
        return f"{text} The change is spread thinly, or lost in noise.{advice}"
    return text
