"""A host with a network of its own, which leads nowhere, and an address that is not loopback."""

import os
import shlex
import subprocess

from tests.support.needs import need_program, unavailable


class NetworkHost:
    address = "198.51.100.7"

    def __enter__(self):
        need_program("ip")
        if os.geteuid():
            unavailable("a network namespace needs root")
        boot = f"ip link set lo up; ip address add {self.address}/32 dev lo; echo up; read -r end"
        self._process = subprocess.Popen(
            ["unshare", "--net", "sh", "-ec", boot], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._process.stdout.readline() == b"up\n"
        return self

    def __exit__(self, *_):
        self._process.communicate(b"\n")

    def wrapper(self, path, program):
        """Writes a script that runs the program on this host."""
        inside = ["nsenter", "--target", str(self._process.pid), "--net", str(program)]
        path.write_text(f'#!/bin/sh\nexec {shlex.join(inside)} "$@"\n')
        path.chmod(0o755)
        return str(path)
