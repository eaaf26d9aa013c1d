"""Drives retention on a real or a simulated service."""

ALL_RUNS = {"max_run_age": 0, "keep_runs": 0}
_UNFINISHED = """
    SELECT 1 FROM runs WHERE live AND ended
    UNION SELECT 1 FROM history_due UNION SELECT 1 FROM summaries_due
"""


def gc(service, limits):
    service.wait_for_uploads()
    return service.post("/gc", limits)


def has_files(service, run):
    answers = {service.http.get(f"/runs/{run}/items/{n}/log").status_code for n in (0, 1)}
    assert answers in ({200}, {404})
    return answers == {200}


def drop_runs(service, limits=ALL_RUNS):
    """Once the ended runs are released and reported. Returns the ids that are left."""
    service.wait_until(lambda: not service.query(_UNFINISHED))
    planned = gc(service, limits | {"dry_run": True})
    assert gc(service, limits)["dropped_runs"] == planned["dropped_runs"]
    return [run["id"] for run in service.runs()]
