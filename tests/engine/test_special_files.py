import os

from tests.support.daemon import Daemon


def test_a_pipe_that_a_sweep_names_holds_nothing_up(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with Daemon(tmp_path, f"executors.local.secrets.s.file = '{pipe}'").start() as daemon:
        for keys in ("matrix.x.lines = 'pipe'", "matrix.x.csv = 'pipe'", "secrets.S = 's'"):
            sweep = daemon.write("s.toml", f"script = 'true'\n{keys}")
            done = daemon.cli("run", sweep, status=None)
            assert done.returncode and "it is a pipe, socket or device" in done.stderr
        script = "script = 'mkfifo $SWEEPD_OUT/{f,output.json}'\n"
        run = daemon.run(script + "metrics.m = { file = 'f', regex = '(.*)' }")
        assert run["phase"] == "failed"
