"""A daemon as an operator runs it, with a folder of sweeps."""

import os
import signal
import textwrap

from tests.support.daemon import Daemon, wait_for


class Service(Daemon):
    def __init__(self, folder, config="", env=None):
        super().__init__(folder, config, env)
        self.sweeps = self.folder / "sweeps"
        self.sweeps.mkdir(exist_ok=True)

    def configure(self, text):
        super().configure(f'sweeps_dir = "sweeps"\ninstance = "lab"\n{textwrap.dedent(text)}')

    def reload(self, text):
        """Returns once the daemon has taken or refused the config."""
        reloads = self.log().count("the config was")
        self.configure(text)
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: self.log().count("the config was") > reloads, "the reload")

    def drop(self, name, text):
        """Move a finished file into the folder. It is not new, so the daemon need not wait."""
        finished = self.write("finished.tmp", text)
        os.utime(finished, (1e9, 1e9))
        return finished.replace(self.sweeps / f"{name}.toml")

    def run_named(self, name, **options):
        return self.wait(self.post("/runs", {"sweep": name, **options})["id"])

    def runs(self, **query):
        """Oldest first."""
        return self.get("/runs", **query)[::-1]

    def ended_runs(self, count):
        """Wait until at least so many runs have succeeded or failed, and return them."""

        def enough():
            runs = [run for run in self.runs() if run["phase"] in ("succeeded", "failed")]
            return len(runs) >= count and runs

        return self.wait_until(enough, f"{count} runs")

    def printed_by(self, name):
        return self.item_log(self.run_named(name)["id"])

    def broken_files(self):
        """Whether each file is broken. From /metrics, which does not make the daemon look."""
        found = self.series("sweepd_sweep_file_broken")
        return {labels["file"]: bool(value) for labels, value in found}
