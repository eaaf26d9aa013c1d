"""A request's status and comment, as they follow from how it stands."""

import hashlib
from collections.abc import Iterator

from sweepd.analysis.formats.sheets import markdown_text, printable
from sweepd.engine.pulls.records import Followed, State
from sweepd.plugin import CommitStatus

DESCRIPTION_CHARACTERS = 140


def marker(*names: str) -> str:
    """A digest, since a name could end the HTML comment."""
    return f"<!-- sweepd {hashlib.sha256(repr(names).encode()).hexdigest()[:16]} -->"


def status(
    sweep: str, state: State, text: str, url: str | None, *, is_advisory: bool
) -> CommitStatus:
    if is_advisory and state not in ("pending", "running", "success"):
        state, text = "success", f"Advisory. {text}"
    # GitHub refuses characters of four bytes.
    text = "".join(each if each <= "\uffff" else "?" for each in printable(text[:1000]))
    if len(text) > DESCRIPTION_CHARACTERS:
        text = text[: DESCRIPTION_CHARACTERS - 1] + "…"
    return CommitStatus(context=f"sweepd/{sweep}", state=state, description=text, url=url)


def standing(followed: Followed) -> tuple[State, str, int | None]:
    """Its head's state, a line on that, and the run that it comes from."""
    match followed.stage, followed.outcome:
        case "held", _:
            return "pending", f"Awaits an approver's /sweepd run {followed.request.head}", None
        case "screening" | "queued", _:
            return "pending", "Queued", None
        case "running", _:
            return "running", f"Measuring, in run {followed.run}", followed.run
        case "ended", outcome if outcome and outcome.is_accepted:
            return "success", f"Accepted by {followed.accepted_by}. {outcome.summary}", outcome.run
        case "ended", outcome if outcome:
            return outcome.state, outcome.summary, outcome.run
    return "cancelled", "Not measured", None


def comment(sweep: str, followed: Followed, url: str | None, *, is_advisory: bool) -> str:
    """`url` is that of the outcome's run."""
    return "\n\n".join(filter(None, _paragraphs(sweep, followed, url, is_advisory)))


def _paragraphs(
    sweep: str, followed: Followed, url: str | None, is_advisory: bool
) -> Iterator[str]:
    outcome, head = followed.outcome, followed.request.head
    yield f"### {markdown_text(f'sweepd/{sweep}')}" + " (advisory)" * is_advisory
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
        yield f"This slowdown was accepted by {markdown_text(followed.accepted_by)}."
    elif outcome.slowdown:
        yield "If this slowdown is meant, an approver can write `/sweepd accept`."
    if outcome.run:
        yield f"From [run {outcome.run}]({url})." if url else f"From run {outcome.run}."
