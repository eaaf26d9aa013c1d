"""What commands say of a run's steps, and where their files go."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.values import Json, label
from sweepd.model.run.kinds import TRAITS

NAME_CHARACTERS = 200


def title(step: Json, run: Json) -> str:
    words = [step["kind"], BuildLabel.of(step["build"] or "", run).short, label(step["params"])]
    return " ".join(filter(None, words))


def reuse_note(steps: list[Json]) -> str:
    builds = [step for step in steps if step["kind"] == "build"]
    reused = [step["reused_from"] for step in builds if step["reused_from"]]
    if not reused:
        return ""
    makers = sorted(set(reused))
    runs = f"run{'s' * (len(makers) > 1)} {', '.join(map(str, makers[:5]))}"
    what = "the build" if len(builds) == 1 else f"{len(reused)} of {len(builds)} builds"
    return f"reused {what}, kept from {runs}{' and more' * (len(makers) > 5)}"


def output_folders(run: Json, steps: list[Json]) -> Iterator[tuple[Json, Path]]:
    """The sweep decides the layout, so that it is the same however many steps a run had."""
    seen: Counter[Path] = Counter()
    for step in steps:
        words = [f"{name}={value}" for name, value in step["params"].items()]
        if TRAITS[run["kind"]].has_two_builds:
            words.insert(0, f"build={step['build']}")
        folder = Path(step["kind"], quote(",".join(words), safe="=,+")[:NAME_CHARACTERS])
        seen[folder] += 1
        yield step, Path(f"{folder}#{seen[folder]}") if seen[folder] > 1 else folder
