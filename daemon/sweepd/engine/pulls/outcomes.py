"""Turns an ended comparison into its request's outcome. This reads logs, so it is for a worker."""

from collections.abc import Iterable
from typing import Any

from sweepd.analysis.answers import Comparison
from sweepd.analysis.digest import Digest
from sweepd.engine.pulls.standing import Followed, Outcome, State
from sweepd.engine.queries.logs import Stretch, WhichStep, item_log, step_log
from sweepd.engine.services.context import Services
from sweepd.model.base.errors import SweepdError
from sweepd.model.base.masking import mask
from sweepd.model.base.values import Json
from sweepd.model.history.series import Slowdown
from sweepd.store import items, runs, steps
from sweepd.store.database import Database

LOG_END_BYTES = 8000


def outcome_of(services: Services, run: int, followed: Followed) -> Outcome:
    view, head = runs.view(runs.get(services.reader(), run)), followed.request.head
    if view["phase"] == "cancelled":
        return Outcome(head=head, state="cancelled", summary="The run was cancelled", run=run)
    # Before Markdown escapes any of a token's characters.
    secrets = [*services.forge_secrets(), *services.known_secrets()]
    masked = _masked(Comparison.of(dict(view)).json, secrets)
    answer: Json = {"base": followed.base, "head": head} | masked
    has_failed = answer["failure"] or answer.get("failed")
    log = _end_of(mask(_failed_log(services, run), secrets)) if has_failed else ""
    outcome = Outcome(
        head=head,
        state=_state(services.reader(), run, answer),
        summary=_summary(answer),
        report=Comparison(answer).comment(log),
        run=run,
    )
    gaps = [
        each for key in ("missing", "edited") for each in answer.get(key, ()) if "reason" in each
    ]
    if (answer["verdict"] == "worse" or gaps) and not answer["failure"]:
        judged, accepted = answer["comparisons"], followed.accepted
        outcome.slowdown = Slowdown.of([*judged, *answer["others"]], gaps)
        worse = [each for each in judged if each["verdict"] == "worse"]
        is_covered = accepted and all(map(accepted.covers_entry, worse))
        is_covered = is_covered and accepted and all(map(accepted.covers_uncompared, gaps))
        outcome.is_accepted, outcome.has_only_gaps = bool(is_covered), not worse
        outcome.undecided = Digest(answer).still_open()
    return outcome


def _masked(value: Any, secrets: list[bytes]) -> Any:
    """Return a JSON value with the secrets in its texts masked."""
    if isinstance(value, str):
        return b"".join(mask([value.encode(errors="replace")], secrets)).decode(errors="replace")
    if isinstance(value, dict):
        return {_masked(key, secrets): _masked(each, secrets) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked(each, secrets) for each in value]
    return value


def _state(db: Database, run: int, answer: Json) -> State:
    if answer["failure"]:
        # A step that fails ends the run before the comparison has an answer.
        broken = {step.variant.build for step in steps.of_run(db, run) if step.has_failed}
        is_heads_fault = answer.get("failed_build") == "head" or broken == {answer["head"]}
        return "failure" if is_heads_fault else "error"
    if answer["verdict"] == "worse" or answer.get("failed"):
        return "failure"
    return "success" if answer["passes"] else "error"


def _summary(answer: Json) -> str:
    if answer["failure"]:
        return f"Failed: {answer['failure'].replace(answer['head'], answer['head'][:12])}"
    return Digest(answer).headline()


def _failed_log(services: Services, run: int) -> Iterable[bytes]:
    db, end = services.reader(), Stretch(tail=LOG_END_BYTES)
    try:
        if step := next((each for each in steps.of_run(db, run) if each.has_failed), None):
            which = WhichStep(str(step.number))
            yield from step_log(services, lambda *_: iter(()), run, which, end).content
        elif failed := next(items.failures(db, run), None):
            yield from item_log(services, lambda *_: iter(()), run, failed[0], None, end).content
    except (SweepdError, OSError):  # the verdict must not wait for storage
        yield b"(the log cannot be read now)"


def _end_of(chunks: Iterable[bytes]) -> str:
    end = b""
    for chunk in chunks:
        end = (end + chunk)[-LOG_END_BYTES:]
    return end.decode(errors="replace")
