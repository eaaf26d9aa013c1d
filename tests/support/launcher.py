"""Runs the launcher under a real shell, with only that kind of image's programs on PATH."""

import os
import subprocess
from pathlib import Path

from sweepd.plugin import Batch, Shape, Task, launcher
from tests.support.needs import need_program


def busybox_folder(folder):
    """A folder to use as PATH, with what a busybox image has and nothing else."""
    folder.mkdir(parents=True)
    subprocess.run([need_program("busybox"), "--install", "-s", folder], check=True)
    return folder


def make_batch(*tasks, **shape):
    """One job. A task is its argv, or a dict of its fields."""
    fields = [task if isinstance(task, dict) else {"argv": task} for task in tasks or [[]]]
    defaults = {"index": 0, "attempt": 0, "argv": [], "env": {}, "workdir": Path()}
    job = [Task(position=at, **defaults | task) for at, task in enumerate(fields)]
    shape = Shape(sweep="test", folder=Path(), settings=None, **shape)
    return Batch(name="b-test", run=1, shape=shape, jobs=[job], width=1)


def log_of(observation):
    log = observation.log
    return log if isinstance(log, bytes) else log.read_bytes()


class Image:
    def __init__(self, shell, path, folder):
        self.shell, self.path, self.folder = shell, path, folder
        self.stream = folder / "stream"
        self.tmp = folder / "tmp"
        self.tmp.mkdir()

    def start(self, batch, transport=None, env=None):
        script = self.folder / "job.sh"
        script.write_bytes(launcher.script(batch, transport or launcher.Transport()))
        with self.stream.open("wb") as stream:
            return subprocess.Popen(
                [self.shell, script, "0", self.folder],
                env={"PATH": os.fspath(self.path), "TMPDIR": os.fspath(self.tmp), **(env or {})},
                cwd=self.folder,
                stdout=stream,
                stderr=subprocess.STDOUT,
            )

    def read(self, batch, retrieve=None):
        reader = launcher.JobReader(batch, 0, self.folder / "spool", retrieve)
        reader.feed(self.stream.read_bytes()[reader.resume() :])
        return reader

    def results(self, batch, end, retrieve=None):
        found = self.read(batch, retrieve).observe(set(range(len(batch.tasks))), end)
        return sorted(found, key=lambda observation: observation.position)

    def run(self, batch, transport=None, env=None, retrieve=None):
        assert self.start(batch, transport, env).wait(120) == 0, self.stream.read_bytes()[-2000:]
        lines = self.stream.read_bytes().splitlines()
        assert not [x for x in lines if b" " in x and not x.startswith(b"@")], (
            "the shell complained"
        )
        return self.results(batch, launcher.JobEnd("succeeded"), retrieve)
