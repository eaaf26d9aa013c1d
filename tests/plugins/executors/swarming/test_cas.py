import hashlib
import shutil

import pytest

from sweepd.plugin import Input, TryLater
from tests.support.daemon import wait_for
from tests.support.launcher import log_of
from tests.support.swarming.driver import outcomes
from tests.support.swarming.server import CAS_INSTANCE

WRITE_OUTPUT = 'echo "made $n" > "$SWEEPD_OUT/made.txt"'


def file_input(folder, name, text, **more):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)
    return Input(
        name=name, size=len(text), digest=hashlib.sha256(text.encode()).hexdigest(), **more
    )


def cas_calls(server):
    calls = server.scheduler.cas_folder / "calls"
    return [line.split() for line in calls.read_text().splitlines()] if calls.exists() else []


def test_a_sweep_with_no_files_needs_no_cas_even_for_output_json(farm, server):
    farm.restart(cas={"command": ["/nonexistent"]})
    [end] = farm.run('echo 42 > "$SWEEPD_OUT/output.json"')
    assert (end.outputs / "output.json").read_text() == "42\n"
    assert end.expires_at is None
    assert server.tasks[0].properties["cas_input_root"] is None


def test_inputs_join_the_packages_and_each_distinct_tree_is_uploaded_once(farm, server, tmp_path):
    server.scheduler.cipd.publish("tool", {"bin/tool": "#!/bin/sh\necho tool\n"}, "v:1")
    script = file_input(tmp_path, "bin/run it", "#!/bin/sh\ncat data/*\n", executable=True)
    data = [file_input(tmp_path, f"data/{name}", f"{name}\n") for name in "ab"]
    ends = farm.run(
        '"bin/run it"; bin/tool; ls -A',
        [{"inputs": [script, each]} for each in data * 2],
        has_inputs=True,
        settings={"cipd_packages": [{"name": "tool", "version": "v:1"}]},
    )
    assert [log_of(end).decode() for end in ends] == [f"{x}\ntool\nbin\ndata\n" for x in "abab"]
    assert [call[0] for call in cas_calls(server)] == ["archive"] * 2


def test_outputs_come_back_and_the_result_expires_counting_from_its_end(farm, server):
    farm.restart(cas=server.config()["cas"] | {"retention": "2h", "flags": ["-log-level", "info"]})
    work = farm.submit(f"{WRITE_OUTPUT}; exit $n", 2, outputs=["*.txt"], items_per_job=2)
    wait_for(lambda: server.tasks[0].state == "COMPLETED")
    server.tasks[0].result["completed_ts"] = 1_700_000_000
    ends = work.finish()
    assert outcomes(ends) == ["succeeded", "failed"]
    assert [(end.outputs / "made.txt").read_text() for end in ends] == ["made 0\n", "made 1\n"]
    assert [end.expires_at for end in ends] == [1_700_007_200] * 2
    assert ends[0].links[1].uri.startswith(f"cas://{CAS_INSTANCE}/")
    assert [call[:2] for call in cas_calls(server)] == [["download", "-log-level"]]
    farm.executor.release(work.batch, work.handle)
    assert list((farm.folder / "scratch").iterdir()) == []


def test_an_outage_of_cas_only_delays(farm, server, tmp_path):
    failure = server.scheduler.cas_folder / "failure"
    tasks = [{"inputs": [file_input(tmp_path, "in", "x")]}]
    work = farm.prepare(WRITE_OUTPUT, tasks, outputs=["*"], has_inputs=True)
    failure.write_text("rpc_error")
    with pytest.raises(TryLater, match="rpc_error"):
        work.submit()
    failure.unlink()
    work.submit()
    wait_for(lambda: server.tasks[0].state == "COMPLETED")
    failure.write_text("authentication_error")
    with pytest.raises(TryLater, match="authentication_error"):
        work.poll()
    failure.unlink()
    [end] = work.finish()
    assert (end.outputs / "made.txt").read_text() == "made 0\n"


def test_a_task_whose_outputs_must_wait_does_not_look_queued_or_hold_up_others(farm, server):
    work = farm.submit(f'[ "$n" = 0 ] || {WRITE_OUTPUT}', 2, outputs=["*"])
    wait_for(lambda: all(task.state == "COMPLETED" for task in server.tasks))
    (server.scheduler.cas_folder / "failure").write_text("rpc_error")
    done, waiting = work.poll()
    assert (done.position, done.outcome, waiting.state) == (0, "succeeded", "running")
    assert "rpc_error" in waiting.reason


def test_outputs_that_cas_has_dropped_are_no_success(farm, server):
    work = farm.submit(WRITE_OUTPUT, outputs=["*"])
    wait_for(lambda: server.tasks[0].state == "COMPLETED")
    shutil.rmtree(server.scheduler.cas_folder / "projects")
    assert outcomes(work.finish()) == ["infra_failed"]


def test_outputs_that_died_with_the_bot_are_no_success(farm, server):
    script = f'{WRITE_OUTPUT}; echo made; [ "$n" = 0 ] || sleep 100'
    work = farm.submit(script, 2, outputs=["*"], items_per_job=2)
    wait_for(lambda: work.log(1))
    assert {each.state for each in work.poll()} == {"running"}
    server.tasks[0].dies_when = lambda task: True
    assert outcomes(work.finish()) == ["infra_failed"] * 2


def test_an_input_that_changed_since_it_was_hashed_rejects_only_its_item(farm, tmp_path):
    tasks = [{"inputs": [file_input(tmp_path, name, name)]} for name in "ab"]
    (tmp_path / "b").write_text("c")
    ends = farm.run(tasks=tasks, has_inputs=True)
    assert outcomes(ends) == ["succeeded", "rejected"]
    assert "changed" in ends[1].reason


def test_a_missing_cas_program_is_found_out_before_any_work_is_done(farm, server):
    farm.restart(cas={"instance": CAS_INSTANCE, "command": ["/nonexistent"]})
    [end] = farm.run(outputs=["*"])
    assert (end.outcome, server.tasks) == ("rejected", [])
    assert "cas.command" in end.reason
