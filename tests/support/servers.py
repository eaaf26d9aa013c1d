"""Real server programs on loopback, for the length of a test."""

import os
import socket
import subprocess
import time

import httpx


def free_port(host="127.0.0.1"):
    with socket.socket() as probe:
        probe.bind((host, 0))
        return probe.getsockname()[1]


class Server:
    """A process that is ready once `ready_path` answers 200. It keeps its port over restarts."""

    ready_path = "/"

    def __init__(self, folder, host="127.0.0.1"):
        self.folder = folder
        self.address = f"{host}:{free_port(host)}"
        self.url = f"http://{self.address}"
        self.process = None

    def command(self):
        raise NotImplementedError

    def environment(self):
        return {}

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(),
                env=os.environ | self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + 120
        while not self._ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"the server did not start:\n{log.read_text()}")
            time.sleep(0.05)
        return self

    def _ready(self):
        try:  # plain HTTP, for which loading the system's certificates at each try is a waste
            return httpx.get(self.url + self.ready_path, trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()
