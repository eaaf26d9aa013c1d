"""The toy harness's adapter, which also checks that the driver calls it in the promised order."""

import json
import subprocess
import sys
from pathlib import Path

from sweepd.plugin import Absent, Benchmark, Edited, Failed, HarnessAdapter, Reading, Skipped, Slice

ERRORS = {"absent": Absent, "edited": Edited, "failed": Failed, "skipped": Skipped}


class Adapter(HarnessAdapter):
    worker = current = None

    def list(self):
        self.start([])
        return [Benchmark(*each) for each in self.ask("list")]

    def start(self, names):
        assert self.worker is None, "an adapter is started once"
        assert len(set(names)) == len(names), "a process runs a benchmark once"
        self.names = [*names]
        head = self.side.benchmarks_from or self.side
        self.worker = self.side.start(
            [sys.executable, "-SB", Path(__file__).with_name("worker.py"), head.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def open(self, name):
        assert self.current is None, "the last benchmark was not closed"
        assert name == self.names.pop(0), "benchmarks are opened in the order that start was told"
        self.ask("open", name)
        self.current = name

    def run(self, iterations):
        assert self.current and type(iterations) is int and iterations > 0
        seconds, cpu, figures = self.ask("run", iterations)
        readings = [Reading(name, value, "count") for name, value in figures.items()]
        return Slice(seconds, iterations, cpu, readings)

    def close(self):
        assert self.current
        self.current = None

    def stop(self):
        assert self.current is None
        self.worker.stdin.close()

    def ask(self, *request):
        print(json.dumps(request), file=self.worker.stdin, flush=True)
        line = self.worker.stdout.readline()
        if not line:
            raise Failed("the worker died")
        status, reply = json.loads(line)
        if status != "ok":
            raise ERRORS[status](reply)
        return reply
