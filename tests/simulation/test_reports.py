"""What reporters are told, and when. The webhook and the Pushgateway are real."""

import logging

import pytest

from sweepd.engine.reports.outbox import GIVE_UP_AFTER
from tests.support.daemon import wait_for
from tests.support.prometheus import Pushgateway

TRUE, FALSE = 'command = ["true"]', 'command = ["false"]'
RANKED = """
    command = ["echo", "size=${{{{ level }}}}0"]
    repetitions = 2
    candidates.level = {levels}
    metrics.size = {{ regex = 'size=(\\d+)', unit = "bytes", better = "lower" }}
"""


@pytest.fixture
def script():
    def run_command(run, task):
        program, *words = task.argv
        outcome = "failed" if program == "false" else "succeeded"
        return {"outcome": outcome, "log": " ".join(words).encode()}

    return run_command


def webhook(receiver, name="chat", more=""):
    return f'[reporters.{name}]\ntype = "webhook"\nurl = "{receiver.url}"\n{more}\n'


def test_a_report_holds_the_run_its_results_and_a_text(service, receiver, caplog):
    caplog.set_level(logging.INFO, "sweepd")
    service.reload(webhook(receiver))
    run = service.run(RANKED.format(levels=[3, 1]), "compress", build="v2")
    [message] = receiver.messages
    assert (message["event"], message["host"], message["run"]) == ("succeeded", "lab", run)
    assert message["results"]["workloads"][0]["best"] == {"level": 1}
    assert message["text"].splitlines() == [
        "compress: run 1 succeeded at v2 (4 of 4 items succeeded)",
        "best: level=1 (size 10 B)",
    ]
    assert "s3cret" not in caplog.text


def test_reports_wait_in_order_through_an_outage_and_a_crash(service, receiver):
    receiver.status = 503
    service.reload(webhook(receiver, more='events = ["failed"]'))
    runs = [service.run(text)["id"] for text in (FALSE, TRUE, FALSE)]
    service.world.run_until(lambda: receiver.turned_away > 1)
    assert service.value("sweepd_reports_pending", reporter="chat") == 2
    receiver.status = 200
    service.restart()
    assert service.value("sweepd_reports_pending", reporter="chat") == 0
    assert [message["run"]["id"] for message in receiver.messages] == [runs[0], runs[2]]


def test_a_refused_or_expired_report_does_not_block_the_next(service, receiver):
    receiver.status = 503
    service.reload(webhook(receiver) + webhook(receiver, "no-longer-configured"))
    service.run(TRUE)
    service.world.skip(GIVE_UP_AFTER.total_seconds() - 60)
    assert service.value("sweepd_reports_dropped_total", reporter="chat") == 0
    service.reload(webhook(receiver))
    service.world.skip(60)
    assert service.value("sweepd_reports_dropped_total", reporter="chat") == 1
    assert service.value("sweepd_reports_dropped_total", reporter="no-longer-configured") == 1
    receiver.status = 400
    service.run(TRUE)
    assert service.value("sweepd_reports_dropped_total", reporter="chat") == 2
    receiver.status = 200
    run = service.run(TRUE)
    assert [message["run"] for message in receiver.messages] == [run]
    assert [labels for labels, _ in service.series("sweepd_reports_pending")] == [
        {"reporter": "chat"}
    ]


def test_work_from_elsewhere_is_reported_but_not_its_children(service, receiver):
    service.reload(webhook(receiver))
    event = {"sweep": "etl", "occurred_at": "2030-01-01T00:00:00Z"}
    parent = service.post("/events", event | {"key": "a", "phase": "running"})["id"]
    service.post("/events", event | {"key": "b", "phase": "succeeded", "parent": parent})
    service.post("/events", event | {"key": "a", "phase": "failed"})
    service.world.catch_up()
    [message] = receiver.messages
    assert (message["event"], message["run"]["id"]) == ("failed", parent)
    assert service.value("sweepd_sweep_last_run_failed", sweep="etl") == 1


def test_a_regression_is_reported_and_shown_until_accepted(service, receiver):
    service.reload(webhook(receiver, more='events = ["worse"]'))
    for build in range(16):
        level = (100 if build < 11 else 150) + build % 2
        text = f"""
            command = ["echo", "t={level}"]
            metrics.t = {{ regex = 't=(\\d+)', unit = "ms" }}
        """
        service.run(text, "bench", build=f"b{build}")
    [message] = receiver.messages
    assert (message["event"], message["change"]["build"]) == ("worse", "b11")
    assert service.value("sweepd_unaccepted_changes", sweep="bench", verdict="worse") == 1
    service.post("/sweeps/bench/accept", {"build": "b11"})
    assert not service.value("sweepd_unaccepted_changes")


def test_the_gateway_has_one_group_for_each_sweep_until_it_is_removed(service, tmp_path):
    with Pushgateway(tmp_path / "gateway") as gateway:
        service.reload(f'[reporters.gateway]\ntype = "pushgateway"\nurl = "{gateway.url}"')

        def sizes():
            found = gateway.samples().get("sweepd_result", [])
            return {own["level"]: value for own, value in found if own["metric"] == "size"}

        for levels in ([1, 2], [2, 3]):
            path = service.drop("compress", RANKED.format(levels=levels))
            service.run_named("compress", build=str(levels))
        assert sizes() == {"2": 20, "3": 30}
        [(group, _)] = gateway.samples()["push_time_seconds"]
        assert group == {"job": "sweepd", "instance": "lab", "sweep": "compress"}
        path.unlink()
        service.restart().world.run_for(1)
        # The gateway answers a deletion before it has carried it out.
        wait_for(lambda: "push_time_seconds" not in gateway.samples(), "the group to go")


def test_reparse_corrects_what_prometheus_sees_only_for_the_latest_run(service, receiver, tmp_path):
    def sizes(found):
        return [value for own, value in found if own["metric"] == "size"]

    with Pushgateway(tmp_path / "gateway") as gateway:
        reporters = f'[reporters.gateway]\ntype = "pushgateway"\nurl = "{gateway.url}"\n'
        service.reload(reporters + webhook(receiver, more='events = ["reparsed"]'))
        older, latest = (service.run(RANKED.format(levels=[n]), "compress")["id"] for n in (1, 2))
        fixed = service.write("compress.toml", RANKED.format(levels=[1]).replace("bytes", "kB"))
        file = {"text": fixed.read_text(), "path": str(fixed)}
        service.post(f"/runs/{older}/reparse", file)
        assert sizes(service.series("sweepd_result")) == [20]
        service.post(f"/runs/{latest}/reparse", file)
        assert sizes(service.series("sweepd_result")) == [20_000]
        assert sizes(gateway.samples()["sweepd_result"]) == [20_000]
    assert [message["run"]["id"] for message in receiver.messages] == [older, latest]
