"""A daemon as an operator runs it, with a folder of sweeps."""

import os
import signal
import textwrap

from tests.support.daemon import Daemon, wait_for
from tests.support.prometheus import samples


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

    def series(self, name, **labels):
        """The (labels, value) pairs of a metric that have these labels."""
        found = samples(self.exposition()).get(name, [])
        return [(own, value) for own, value in found if labels.items() <= own.items()]

    def value(self, name, **labels):
        """Of the one such series, or None."""
        [(_, value)] = self.series(name, **labels) or [({}, None)]
        return value
