"""A real daemon and its CLI, in a folder of their own."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import httpx

from sweepd.client._socket import ask_daemon
from tests.support.empty_state import copy_empty_state
from tests.support.forking import Fork, can_fork, run_forked
from tests.support.live_folder import paths_in
from tests.support.prometheus import samples

PATIENCE_SECONDS = 120


def wait_for(condition, what="the condition", seconds=PATIENCE_SECONDS):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.03)
    return value


def is_alive(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Daemon:
    """`start` runs `serve`. Without it, the first command starts a daemon, as for a new user.

    To save the imports, `cli` and the first `start` fork a process that has done them. A later
    `start` and every `spawn` run a new interpreter, and so does `start(fork=False)`.
    """

    def __init__(self, folder, config="", env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.state, self.config = self.folder / "state", self.folder / "config.toml"
        # Inside the folder, it would count as a source of every sweep there.
        self.serve_log = self.folder.with_name(f"{self.folder.name}.log")
        self.configure(config)
        own = {"SWEEPD_STATE_DIR": str(self.state), "SWEEPD_CONFIG": str(self.config)}
        self.env = os.environ | own | (env or {})
        self.python = sys.executable
        self.process = None
        self._has_started = False
        self.http = httpx.Client(
            # The socket has no TLS, and loading the system's certificates is slow.
            transport=httpx.HTTPTransport(uds=str(self.state / "sweepd.sock"), verify=False),
            base_url="http://localhost/api/v1",
            timeout=PATIENCE_SECONDS,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(httpx.HTTPError):
            for run in self.http.get("/runs").json():
                if (
                    run["phase"] in ("queued", "initializing", "running")
                    and run["kind"] != "external"
                ):
                    self.http.post(f"/runs/{run['id']}/cancel")
                    self.http.get(f"/runs/{run['id']}", params={"wait_ms": 10_000})
        self.kill()
        self.http.close()

    def configure(self, text):
        self.config.write_text(textwrap.dedent(text))

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def spawn(self, *arguments, **options):
        argv = [self.python, "-m", "sweepd", *map(str, arguments)]
        return subprocess.Popen(argv, **{"cwd": self.folder, "env": self.env} | options)

    def _can_fork(self, env):
        return self.python == sys.executable and can_fork(env)

    def start(self, wait=True, fork=True):
        if self.python == sys.executable and not self.state.exists():
            copy_empty_state(self.state)
        with self.serve_log.open("ab") as log:
            # A restart must share nothing with the daemon before it, not even the hash seed.
            if fork and self._can_fork(self.env) and not self._has_started:
                self.process = Fork(
                    ["serve"], cwd=self.folder, env=self.env, stdout=log, stderr=log
                )
            else:
                self.process = self.spawn("serve", stdout=log, stderr=log, start_new_session=True)
        self._has_started = True
        if wait:
            wait_for(self._is_serving, "the daemon")
        return self

    def _is_serving(self):
        assert self.process.poll() is None, self.log()
        return self.pid() == self.process.pid

    def pid(self):
        return (ask_daemon(self.state, "GET", "/daemon") or {}).get("pid")

    def kill(self):
        """SIGKILL, as in a crash."""
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None
        if pid := self.pid():
            os.kill(pid, signal.SIGKILL)
            wait_for(lambda: not is_alive(pid), "the daemon to die")

    def restart(self):
        self.kill()
        return self.start()

    def exposition(self):
        return self.http.get("http://localhost/metrics").raise_for_status().text

    def series(self, name, **labels):
        """The (labels, value) pairs of a metric that have these labels."""
        found = samples(self.exposition()).get(name, [])
        return [(own, value) for own, value in found if labels.items() <= own.items()]

    def value(self, name, **labels):
        """Of the one such series, or None."""
        [(_, value)] = self.series(name, **labels) or [({}, None)]
        return value

    def wait_until(self, condition, what="the condition"):
        """As `wait_for`. A simulated service passes its own time instead."""
        return wait_for(condition, what)

    def wait_for_uploads(self):
        """A run ends without waiting for them."""
        self.wait_until(lambda: self.value("sweepd_uploads_pending") == 0, "the uploads")

    def stored_files(self, pattern="*"):
        self.wait_for_uploads()
        return [path for path in paths_in(self.state / "storage", pattern) if path.is_file()]

    def query(self, sql, *values):
        """Run a statement on the daemon's database, behind its back. Returns the rows."""
        with contextlib.closing(sqlite3.connect(self.state / "sweepd.db")) as db, db:
            return db.execute(sql, values).fetchall()

    def log(self):
        paths = (self.serve_log, self.state / "daemon.log")
        return "".join(path.read_text() for path in paths if path.exists())

    def cli(self, *arguments, status=0, **options):
        """Run a command, and check its exit status unless that is None."""
        options = {"cwd": self.folder, "env": self.env} | options
        if options.keys() == {"cwd", "env"} and self._can_fork(options["env"]):
            done = run_forked(arguments, **options, timeout=2 * PATIENCE_SECONDS)
        else:
            done = self._run_spawned(arguments, options)
        said = f"{done.returncode}\n{done.stdout}{done.stderr}"
        assert status in (None, done.returncode), said + self.log()
        assert "Traceback" not in str(done.stderr)
        return done

    def _run_spawned(self, arguments, options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with self.spawn(*arguments, **pipes | options) as process:
            try:
                out, err = process.communicate(timeout=2 * PATIENCE_SECONDS)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, *arguments, status=0):
        return json.loads(self.cli(*arguments, "--json", status=status).stdout)

    def get(self, route, **query):
        response = self.http.get(route, params=query)
        assert response.is_success, response.text
        is_json = response.headers["content-type"] == "application/json"
        return response.json() if is_json else response.content

    def post(self, route, body=None):
        response = self.http.post(route, json=body or {})
        assert response.is_success, response.text
        return response.json()

    def submit(self, text, name="sweep", **options):
        """Over HTTP, which is quicker than a command. The daemon must be up. Returns the id."""
        path = self.write(f"{name}.toml", text)
        return self.post("/runs", {"text": path.read_text(), "path": str(path), **options})["id"]

    def wait(self, run, seconds=2 * PATIENCE_SECONDS):
        deadline = time.monotonic() + seconds
        while True:
            record = self.get(f"/runs/{run}", wait_ms=1000)
            if record["phase"] in ("succeeded", "failed", "cancelled"):
                return record
            assert time.monotonic() < deadline, f"{record}\n{self.log()}"

    def run(self, text, name="sweep", **options):
        return self.wait(self.submit(text, name, **options))

    def items(self, run):
        # An index starts again in each stage, so only the reply's link says where to go on.
        found, query = [], ""
        while True:
            response = self.http.get(f"/runs/{run}/items?{query}")
            assert response.is_success, response.text
            found += response.json()
            if "next" not in response.links:
                return found
            query = response.links["next"]["url"].partition("?")[2]

    def item_log(self, run, index=0, **query):
        return self.get(f"/runs/{run}/items/{index}/log", **query)


def executor_toml(name, type, **keys):
    """A table for the config. Values are texts, numbers or lists of them."""
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in {"type": type, **keys}.items())
    return f"[executors.{name}]\n{''.join(lines)}"
