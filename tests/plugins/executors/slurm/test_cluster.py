"""Arrays, limits, lost replies, states and resources, on a real cluster."""

import os
import shutil

import pytest

from sweepd.plugin import ExecutorContext, Refused, TryLater
from sweepd.testing.executor_driver import Driver, MemoryStorage, log_of
from sweepd_plugins.executors.slurm import SlurmConfig, SlurmSettings
from sweepd_plugins.executors.slurm.executor import SlurmExecutor
from tests.support.daemon import wait_for

pytestmark = pytest.mark.xdist_group("slurm")

TIMED_OUT = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
OVER_LIMIT = (
    "sbatch: error: AssocMaxSubmitJobLimit\nsbatch: error: Batch job submission failed: Job "
    "violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
)
NEVER_BEGINS = SlurmSettings(partition="closed")


class Commands:
    """Stands between the executor and Slurm's real commands, and notes each call."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self._real = {name: shutil.which(name) for name in ("sbatch", "squeue")}
        for name in self._real:
            self.wrap(name)

    def wrap(self, name, script="real"):
        (self.folder / "new").write_text(
            f'#!/bin/bash\nargs=("$@")\necho "$*" >>{self.folder}/{name}.calls\n'
            f'real() {{ {self._real[name]} "${{args[@]}}"; }}\n{script}\n'
        )
        (self.folder / "new").chmod(0o755)
        (self.folder / "new").rename(self.folder / name)

    def calls(self, name):
        path = self.folder / f"{name}.calls"
        return path.read_text().splitlines() if path.exists() else []


@pytest.fixture
def commands(slurm, work_dir, tmp_path):
    made = Commands(tmp_path / "bin")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{made.folder}:{os.environ['PATH']}")
        yield made


@pytest.fixture
def driver(slurm, work_dir, commands, tmp_path):
    config = SlurmConfig.model_validate(slurm.config(work_dir, squeue_interval=0.05, lost_after=0))
    context = ExecutorContext(name="hpc", scratch=tmp_path / "scratch", storage=MemoryStorage())
    defaults = {"settings": SlurmSettings()}
    made = Driver(lambda it: SlurmExecutor(config, it), context, tmp_path, defaults)
    yield made
    commands.wrap("squeue")
    made.tidy_up()


def job(script):
    return [{"argv": ["sh", "-c", script]}]


def running(driver, script="sleep 300"):
    launch = driver.prepare(job(script))
    launch.submit()
    launch.poll_until(lambda: 0 in launch.latest and launch.latest[0].state == "running")
    return launch


def test_a_batch_is_cut_into_arrays_that_the_cluster_takes(driver, commands):
    results = driver.run(*(job(f"echo {n}") for n in range(9)))
    assert [log_of(each) for each in results] == [b"%d\n" % n for n in range(9)]
    arrays = [call.partition("--array=")[2] for call in commands.calls("sbatch")]
    assert arrays == ["0-8", "0-3", "0-3", ""]


def test_what_is_over_a_submit_limit_waits_and_spends_nothing(driver, commands, tmp_path):
    refuse = f'echo "{OVER_LIMIT}" >&2; exit 1'
    commands.wrap("sbatch", refuse)
    launch = driver.prepare(*[job("true")] * 3)
    with pytest.raises(TryLater, match=r"no more jobs for now.*AssocMaxSubmitJobLimit"):
        driver.executor.submit(launch.batch, launch.handle)
    commands.wrap("sbatch", f"if mkdir {tmp_path}/once; then real; else {refuse}; fi")
    launch.submit()
    assert [x.outcome or x.state for x in launch.finish()] == ["succeeded", "skipped", "skipped"]


@pytest.mark.parametrize("is_listed", [True, False], ids=["found", "twin"])
def test_a_lost_reply_of_sbatch_runs_nothing_twice(driver, commands, slurm, tmp_path, is_listed):
    launch = driver.prepare(*(job(f"echo {n} >>{tmp_path}/ran") for n in range(2)))
    commands.wrap("sbatch", f'args+=(--hold); real; echo "{TIMED_OUT}" >&2; exit 1')
    with pytest.raises(TryLater, match="Socket timed out"):
        driver.executor.submit(launch.batch, launch.handle)
    commands.wrap("sbatch")
    commands.wrap("squeue", "real" if is_listed else "true")
    driver.restart()
    launch.submit()
    commands.wrap("squeue")
    assert len(commands.calls("sbatch")) == (1 if is_listed else 2)
    slurm.run("scontrol", "release", f"jobname={launch.batch.name}.0", check=False)
    assert [each.outcome for each in launch.finish()] == ["succeeded"] * 2
    wait_for(lambda: not slurm.jobs(states="PD,R"))
    assert sorted((tmp_path / "ran").read_text().split()) == ["0", "1"]


def test_one_query_tells_of_every_batch(driver, commands):
    launches = [driver.prepare(job("true"), settings=NEVER_BEGINS) for _ in range(4)]
    for launch in launches:
        launch.submit()
    states = driver.executor.states([launch.batch for launch in launches])
    assert [each[0].state for each in states.values()] == ["queued"] * 4
    assert len(commands.calls("squeue")) == 1
    launch.poll_until(lambda: launch.latest and "PartitionDown" in launch.latest[0].reason)


def test_results_arrive_while_the_queue_cannot_be_read(driver, commands):
    commands.wrap("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    [result] = driver.run(job("echo done"))
    assert (result.outcome, log_of(result)) == ("succeeded", b"done\n")


STATES = {
    "timed_out": "TIMEOUT",
    "out_of_memory": "OUT_OF_MEMORY",
    "infra_failed": "FAILED CANCELLED PREEMPTED NODE_FAIL BOOT_FAIL LAUNCH_FAILED RECONFIG_FAIL "
    "REVOKED",
    "failed": "DEADLINE",
    "succeeded": "COMPLETED",
    "running": "RUNNING SUSPENDED COMPLETING CONFIGURING POWER_UP_NODE EXPEDITING RESIZING STOPPED "
    "SIGNALING STAGE_OUT UPDATE_DB REQUEUED REQUEUE_FED REQUEUE_HOLD SPECIAL_EXIT RESV_DEL_HOLD "
    "NOT_YET_INVENTED",
}


def test_every_state_has_its_meaning(driver, commands):
    launch = running(driver)
    for meaning, states in STATES.items():
        for state in states.split():
            commands.wrap("squeue", f"echo Welcome; real | sed 's/|RUNNING|/|{state}|/'")
            driver.restart()
            told = driver.executor.states([launch.batch])[launch.batch.name][0].state
            assert getattr(told, "outcome", told) == meaning, state
    commands.wrap("squeue", "true")
    assert [each.outcome for each in launch.finish()] == ["lost"]
    commands.wrap("squeue")
    launch.forget_results()


@pytest.mark.parametrize("reason", ["cancelled in Slurm", "its node failed"])
def test_a_job_that_slurm_ends_is_not_the_items_failure(driver, slurm, reason):
    launch = running(driver)
    seen = launch.latest[0]
    if "node" in reason:
        slurm.run("scontrol", "update", f"node={seen.host}", "state=down", "reason=test")
    else:
        slurm.run("scancel", seen.external_id)
    try:
        [result] = launch.finish()
    finally:
        slurm.run("scontrol", "update", f"node={seen.host}", "state=resume", check=False)
    assert result.outcome == "infra_failed" and reason in result.reason


def test_resources_and_exclusive_reach_the_job(driver, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "closed")
    shown = job('scontrol show job "$SLURM_JOB_ID"; echo "prefix=$PREFIXED"')
    settings = SlurmSettings(prefix=["env", "PREFIXED=yes"], options=["--comment=two words"])
    [result] = driver.run(
        shown, cpu=1.5, memory=300 * 2**20, gpu=1, exclusive=True, timeout=50, settings=settings
    )
    wanted = "CPUs/Task=2 MinMemoryNode=300M gpu:1 OverSubscribe=NO TimeLimit=00:06:00 Requeue=0"
    for word in [*wanted.split(), "Comment=two words", "prefix=yes"]:
        assert word in log_of(result).decode()


def test_what_can_never_run_is_rejected_with_the_reason(driver):
    with pytest.raises(Refused, match=r"Memory specification can not be satisfied.*\[resources\]"):
        driver.prepare(job("true"), memory=2**40).submit()
    [result] = driver.run(job("true"), timeout=7200)
    assert result.outcome == "rejected" and "PartitionTimeLimit" in result.reason


@pytest.mark.parametrize("option", ["--array=1-2", "--job=x", "-N2", "--wait"])
def test_an_option_that_would_hide_jobs_is_refused(option):
    with pytest.raises(ValueError, match=r"following its jobs|one long flag"):
        SlurmSettings(options=[option])
