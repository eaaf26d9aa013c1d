"""The kinds of run, and how they differ. Other code asks for a trait, not for a kind."""

from typing import Literal, NamedTuple

Kind = Literal[
    "grid",
    "race",
    "tune",
    "compare",
    "bisect",
    "profile",
    "noise",
    "time",
    "each",
    "doctor",
    "shell",
]
MAX_COMMANDS = 50
"""The most commands that `time` takes, since it sets every two against each other."""


class Traits(NamedTuple):
    """What sets a kind of run apart. Each field says something of a run of that kind."""

    is_adaptive: bool = True
    """It chooses its items as results arrive, so their number is not known at the start."""
    has_answer: bool = False
    """It is read for its `answer`, not for its results, and is never a sweep's latest run."""
    has_two_builds: bool = False
    is_reported: bool = True
    """Reporters and /metrics hear of its end."""
    enters_history: bool = False
    searches_commits: bool = False
    """It may come to need any commit between its two builds."""
    is_one_off: bool = False
    """It has no file, so its name means nothing, and it has its caller's whole environment."""
    stops_at_failure: bool = False
    tolerates_failures: bool = False
    """Its strategy judges failed items. Only an explicit minimum of successes then applies."""
    overlaps_rounds: bool = False
    """Its strategy is asked for more whenever a slot falls idle, while other items still run."""

    @property
    def uses_cache(self) -> bool:
        """Whether cached results may be used. An answer rests on new measurements alone."""
        return not self.has_answer

    @property
    def runs_only_main(self) -> bool:
        """Of a sweep's stages it runs `main`, and those that `main` needs for each build."""
        return self.has_answer


TRAITS: dict[str, Traits] = {
    "grid": Traits(is_adaptive=False, enters_history=True),
    "race": Traits(enters_history=True),
    "tune": Traits(tolerates_failures=True, overlaps_rounds=True),
    "compare": Traits(has_answer=True, tolerates_failures=True, has_two_builds=True),
    "bisect": Traits(
        has_answer=True, tolerates_failures=True, has_two_builds=True, searches_commits=True
    ),
    "shell": Traits(is_adaptive=False, is_reported=False),
    "profile": Traits(has_answer=True, tolerates_failures=True),
    "noise": Traits(has_answer=True, tolerates_failures=True, is_reported=False),
    "time": Traits(has_answer=True, is_reported=False, is_one_off=True, stops_at_failure=True),
    "each": Traits(is_adaptive=False, is_reported=False, is_one_off=True),
    "doctor": Traits(is_adaptive=False, is_reported=False),
    "external": Traits(is_adaptive=False),
}
