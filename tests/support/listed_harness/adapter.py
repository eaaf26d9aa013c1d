"""Each line of the checkout's file `suite` is a benchmark: its name, a tab, and what it does.

A number is the seconds that it reports, so that no result depends on the machine.
"""

import functools
import os
import signal
import time
from pathlib import Path

from sweepd.plugin import Absent, Benchmark, Failed, HarnessAdapter, Reading, Skipped, Slice


class Adapter(HarnessAdapter):
    @functools.cached_property
    def _deeds(self):
        lines = (self.side.folder / "suite").read_text().splitlines()
        return dict(line.split("\t") for line in lines)

    def list(self):
        if marks := self.side.env.get("LISTINGS"):
            with open(marks, "a") as file:
                print(self.side.env.get("PYTHONPATH"), file=file)
        return [Benchmark(name) for name in self._deeds]

    def open(self, name):
        self._deed = self._deeds.get(name)
        verb, _, rest = (self._deed or "absent").partition(" ")
        if verb == "absent":
            raise Absent(name)
        if verb == "skip":
            raise Skipped("not today")
        if verb == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if verb == "wait":
            Path(rest).touch()
            time.sleep(60)
        if verb == "sh":
            done = self.side.run(["sh", "-c", rest])
            if done.returncode:
                raise Failed(done.stdout + done.stderr)
            self._deed = done.stdout

    def run(self, iterations):
        seconds = float(self._deed) * float(self.side.env.get("factor", 1)) * iterations
        figures = [Reading("allocations", 3, "count")]
        return Slice(seconds=seconds, iterations=iterations, figures=figures)
