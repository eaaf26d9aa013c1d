"""A sweep that is partly cached, throttled, reclaimed and has its daemon killed twice."""

import random
from dataclasses import dataclass

from tests.support.daemon import wait_for

SWEEP = """
executor = "aws"
image = "{image}"
command = ["sh", "-c", 'echo "n=$n index=$SWEEPD_INDEX job=$AWS_BATCH_JOB_ID"']
cache = true
retry.infra_failed = 10
[matrix]
n = {{ range = [0, {last}, {step}] }}
"""


@dataclass
class Tally:
    cached: int
    children: int
    reclaimed: int
    retried: int


def weather_the_storm(daemon, aws, items, reclaim_share=0.05, seconds=240):
    """Asserts that every item ended once, under its own index and with its own log."""
    warm = daemon.submit(SWEEP.format(image=aws.image, last=items - 1, step=10))
    assert daemon.wait(warm, seconds)["phase"] == "succeeded"
    earlier, chance, doomed = len(aws.submitted), random.Random(1), []

    def fate(job):
        if chance.random() < reclaim_share:
            doomed.append(job)
            return {"dies_at": " start "}
        return None

    def children():
        return [leaf for job in aws.submitted[earlier:] for leaf in job.children or [job]]

    aws.throttle, aws.fleet.fate = 1 / 3, fate
    aws.fail_next["SubmitJob"] = ["drop-reply"]
    run = daemon.submit(SWEEP.format(image=aws.image, last=items - 1, step=1))
    wait_for(children, "a submission", seconds)
    daemon.restart()
    wait_for(
        lambda: daemon.get(f"/runs/{run}", wait_ms=200)["counts"]["succeeded"] > items // 2,
        "half",
        seconds,
    )
    daemon.restart()
    record = daemon.wait(run, seconds)

    cached = len(range(0, items, 10))
    assert record["phase"] == "succeeded", record
    assert (record["counts"]["succeeded"], record["counts"]["cached"]) == (items, cached)
    rows, attempts = daemon.items(run), []
    assert [row["index"] for row in rows] == list(range(items))
    for row in rows:
        _check_item(daemon, run, row)
        attempts += [] if row["cached"] else row["attempts"]
    assert sorted(x["external_id"] for x in attempts) == sorted(x.id for x in children())
    assert {child.runs for child in children()} == {1}
    return Tally(cached, len(attempts), len(doomed), len(attempts) - (items - cached))


def _check_item(daemon, run, row):
    index, log = row["index"], daemon.item_log(run, row["index"]).decode()
    assert (row["params"], row["cached"]) == ({"n": index}, index % 10 == 0)
    if row["cached"]:
        assert log.startswith(f"n={index} ")
        return
    *failures, last = row["attempts"]
    assert all(x["outcome"] == "infra_failed" and "reclaimed" in x["reason"] for x in failures), row
    assert last["outcome"] == "succeeded"
    assert log == f"n={index} index={index} job={last['external_id']}\n"
