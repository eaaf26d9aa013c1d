"""How a request stands, and the status and comment that follow from that."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from pydantic import BaseModel

from sweepd.analysis.sheets import markdown_text, printable
from sweepd.model.base.words import shortened
from sweepd.model.history.series import Slowdown
from sweepd.plugin import CommitStatus, MergeCheck, PullRequest

MAX_DESCRIPTION_CHARACTERS = 140

State: TypeAlias = Literal["pending", "running", "success", "failure", "error", "cancelled"]
Stage: TypeAlias = Literal["ignored", "held", "screening", "queued", "running", "ended", "merged"]


class Outcome(BaseModel):
    """How the measuring of one head ended."""

    head: str
    state: State
    summary: str
    """The description in the status."""
    report: str = ""
    """The body of the comment, in Markdown."""
    run: int | None = None
    slowdown: Slowdown | None = None
    """Set if the verdict is `worse`, or if benchmarks are missing or edited."""
    has_only_gaps: bool = False
    """Nothing is worse, and what there is to accept is missing or edited benchmarks."""
    is_accepted: bool = False
    undecided: str = ""
    """The judged metrics, beside the slowdown, that keep an accepted request from passing."""
    time: float = 0

    @property
    def to_accept(self) -> str:
        return "change to the benchmarks" if self.has_only_gaps else "slowdown"


class Followed(BaseModel):
    """What is stored of a request that a trigger follows."""

    request: PullRequest
    stage: Stage
    """`held` awaits an approver, and `screening` a look at its paths. A `merged` one is kept
    until the history knows of what was accepted."""
    queued_at: float = 0
    tries: int = 0
    run: int | None = None
    """The latest run, which may be of an earlier head."""
    base: str = ""
    """The merge base of that run."""
    asked_for: str = ""
    """The commit that an approver last asked for."""
    outcome: Outcome | None = None
    """The latest outcome, which may be of an earlier head."""
    accepted: Slowdown | None = None
    accepted_by: str = ""
    note: str = ""
    """The answer to a command that had no effect."""
    has_comment: bool = False
    checks: tuple[MergeCheck, ...] = ()
    """The pipelines and merge queue entries that held its head at the last poll."""

    @property
    def is_pending(self) -> bool:
        return self.stage in ("held", "screening", "queued", "running")


def marker(*names: str) -> str:
    """Make a comment's hidden first line. It is a digest, since a name could end it early."""
    return f"<!-- sweepd {hashlib.sha256(repr(names).encode()).hexdigest()[:16]} -->"


def context(sweep: str) -> str:
    return f"sweepd/{sweep}"


def title(sweep: str) -> str:
    return f"### {markdown_text(context(sweep))}"


def status(
    sweep: str, state: State, text: str, url: str | None, *, is_advisory: bool
) -> CommitStatus:
    if is_advisory and state not in ("pending", "running", "success"):
        state, text = "success", f"Advisory. {text}"
    # GitHub refuses characters of four bytes.
    text = "".join(each if each <= "\uffff" else "?" for each in printable(text[:1000]))
    text = shortened(text, MAX_DESCRIPTION_CHARACTERS)
    return CommitStatus(context=context(sweep), state=state, description=text, url=url)


def state_of(followed: Followed) -> tuple[State, str, int | None]:
    """Return the state of a request's head, its description and the run that it comes from."""
    match followed.stage, followed.outcome:
        case "held", _:
            return "pending", f"Awaits an approver's /sweepd run {followed.request.head}", None
        case "screening" | "queued", _:
            return "pending", "Queued", None
        case "running", _:
            return "running", f"Measuring, in run {followed.run}", followed.run
        case "ended", outcome if outcome and outcome.is_accepted and outcome.undecided:
            text = f"Undecided: {outcome.undecided}. The {outcome.to_accept} is accepted"
            return "error", text, outcome.run
        case "ended", outcome if outcome and outcome.is_accepted:
            return "success", f"Accepted by {followed.accepted_by}. {outcome.summary}", outcome.run
        case "ended", outcome if outcome:
            return outcome.state, outcome.summary, outcome.run
    return "cancelled", "Not measured", None


def state_of_group(group: Sequence[Followed]) -> tuple[State, str, int | None]:
    """Return the state of requests that are merged together. It passes only if each one does."""
    order = ("failure", "error", "cancelled", "running", "pending", "success")
    worst = min(group, key=lambda each: order.index(state_of(each)[0]))
    state, text, run = state_of(worst)
    return state, f"Request {worst.request.number}: {text}", run


def comment(sweep: str, followed: Followed, url: str | None, *, is_advisory: bool) -> str:
    """Write a request's comment. `url` leads to the outcome's run."""
    return "\n\n".join(filter(None, _paragraphs(sweep, followed, url, is_advisory)))


def _paragraphs(
    sweep: str, followed: Followed, url: str | None, is_advisory: bool
) -> Iterator[str]:
    outcome, head = followed.outcome, followed.request.head
    yield f"{title(sweep)} (advisory)" if is_advisory else title(sweep)
    yield followed.note
    if followed.stage == "held":
        yield f"This is a fork. An approver who has read its code can write `/sweepd run {head}`."
    elif followed.is_pending:
        yield f"`{head}` is {'being' if followed.stage == 'running' else 'queued to be'} measured."
    elif followed.stage == "ignored":
        yield f"`{head}` was not measured."
    if not outcome:
        return
    if followed.stage != "ended":
        yield "**What follows is an earlier result.**"
    yield outcome.report or f"`{outcome.head}`: {markdown_text(outcome.summary[:2000])}"
    if outcome.is_accepted:
        yield f"This {outcome.to_accept} was accepted by {markdown_text(followed.accepted_by)}."
        if outcome.undecided:
            yield f"It does not pass while this is undecided: {markdown_text(outcome.undecided)}."
    elif outcome.slowdown:
        yield f"If this {outcome.to_accept} is meant, an approver can write `/sweepd accept`."
    if outcome.run:
        yield f"From [run {outcome.run}]({url})." if url else f"From run {outcome.run}."
