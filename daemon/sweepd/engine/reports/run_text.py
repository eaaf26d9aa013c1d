"""A few lines on an ended run, for a chat channel."""

from collections.abc import Iterator

from sweepd.analysis.answers import Comparison, answer_of
from sweepd.analysis.phrases import place, trade_off, tuning_lines
from sweepd.analysis.profiles.wording import profile_lines
from sweepd.model.base.builds import BuildLabel, described
from sweepd.model.base.units import format_quantity
from sweepd.model.base.values import Json, label
from sweepd.model.base.words import shortened

MAX_WORKLOADS = 5
MAX_LINE = 300


def run_text(run: Json, results: Json | None, public_url: str | None) -> str:
    answer = answer_of(run)
    headline = "; ".join([_headline(run), *(answer.highlights() if answer else ())])
    lines = [headline, run["reason"], *(answer.caveats() if answer else ())]
    lines += [f"Warning: {warning}" for warning in run["warnings"]]
    base = answer.json["base"] if isinstance(answer, Comparison) else None
    lines += described({"base": base, "build": run["build"]}, run)
    lines += profile_lines(answer.profile if answer else None)
    leaders = list(_leaders(results)) if results else []
    lines += leaders[:MAX_WORKLOADS]
    if len(leaders) > MAX_WORKLOADS:
        lines.append(f"see the rest with `sweepd results {run['id']}`")
    if public_url:
        lines.append(f"{public_url}/runs/{run['id']}")
    return "\n".join(shortened(line, MAX_LINE) for line in lines if line)


def _headline(run: Json) -> str:
    counts = run["counts"]
    text = f"{run['sweep']}: run {run['id']} {run['phase']}"
    if run["build"]:
        text += f" at {BuildLabel.of(run['build'], run).short}"
    if counts["total"]:
        text += f" ({counts['succeeded']} of {counts['total']} items succeeded)"
    return text


def _leaders(results: Json) -> Iterator[str]:
    for workload in results["workloads"]:
        describe = _member if "front" in workload else _leader
        for candidate in sorted(workload["candidates"], key=place):
            if candidate["rank"] == 1 and candidate["params"]:
                yield describe(workload, candidate)


def _member(workload: Json, candidate: Json) -> str:
    where = f" for {label(workload['params'])}" if workload["params"] else ""
    doubt = "; tied" if candidate["params"] in workload["tied"] else ""
    doubt = doubt if workload.get("remeasured", True) else "; not measured again"
    return f"on the front{where}: {label(candidate['params'])} ({trade_off(candidate)}){doubt}"


def _leader(workload: Json, candidate: Json) -> str:
    [objective] = [
        each for each in candidate["metrics"] if each["metric"] == candidate["objective"]
    ]
    figure = format_quantity(objective["median"], objective["unit"])
    where = f" for {label(workload['params'])}" if workload["params"] else ""
    if workload.get("all_tied"):
        return f"no best{where}: all {len(workload['tied']) + 1} are tied, near {figure}"
    tied = f"; tied with {', '.join(map(label, workload['tied']))}" if workload["tied"] else ""
    tied += "" if workload.get("remeasured", True) else "; not measured again"
    tied += (
        f"; {tuning_lines(workload)[0].removesuffix('.')}" if "over_baseline" in workload else ""
    )
    return f"best{where}: {label(candidate['params'])} ({objective['metric']} {figure}){tied}"
