"""The API's route for measuring several builds."""

from sweepd import api
from sweepd.engine.history.tracker import wait_until_current
from sweepd.engine.submit import admit, backfill
from sweepd.model.base.values import Json
from sweepd.model.run.options import Backfill
from sweepd.web import submissions
from sweepd.web.endpoints import API, Call, Endpoint


def start_backfill(call: Call) -> Json:
    """Queue a run for each build that the history lacks. A repeat queues none twice."""
    asked, engine = call.body(Backfill), call.engine
    text, path = submissions.text_and_path(call, asked)
    with submissions.sent_folder(call, asked, path) as folder:
        wanted = backfill.prepare(call.services, text, path, asked, folder)
    wait_until_current(engine)
    named = {w.label.build: submissions.named(call, w.definition) for w in wanted if w.definition}
    missing = {at: each for at, each in named.items() if not backfill.is_measured(call.db, each)}

    def queue() -> dict[str, int]:
        return {
            build: backfill.run_under_way(engine.db, each)
            or admit.admit(engine, each, "backfill", submitted_by=call.caller.name)
            for build, each in missing.items()
        }

    queued = engine.call(queue)
    return {
        "builds": [
            {
                "build": each.label.build,
                "run": queued.get(each.label.build),
                "refusal": each.refusal or None,
            }
            for each in wanted
        ],
        "build_labels": {each.label.build: each.label.to_json() for each in wanted},
    }


ENDPOINTS = [
    Endpoint(
        "POST",
        f"{API}/backfills",
        start_backfill,
        Backfill,
        access="submit",
        max_bytes=submissions.BODY_BYTES,
        reply=api.Backfill,
        waits_on=lambda call: submissions.waits_on(call, Backfill),
    )
]
