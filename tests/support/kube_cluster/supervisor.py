"""Starting the components, and serving requests while they run."""

import contextlib
import functools
import json
import os
import socket
import ssl
import subprocess
import time
import urllib.request

from tests.support.kube_cluster.commands import Failure, run, wait_for
from tests.support.kube_cluster.configuration import API_IP, NODE, component_flags
from tests.support.kube_cluster.namespaces import prepare_namespaces
from tests.support.kube_cluster.relay import relay


class Supervisor:
    """Process 1 of the cluster. When it ends, the kernel ends the rest and drops the mounts."""

    def __init__(self, directory):
        self.state, self.logs = directory / "state", directory / "logs"
        self.settings = json.loads((self.state / "settings.json").read_text())
        self.tls = ssl.create_default_context(cafile=self.state / "tls.crt")
        self.children = {}
        self.exposed = set()

    def start(self, name):
        argv = [name, *component_flags(self.state)[name], *self.settings["flags"].get(name, [])]
        with open(self.logs / f"{name}.log", "ab") as log:
            self.children[name] = subprocess.Popen(argv, stdout=log, stderr=log)

    def reap(self):
        """Collect orphans, and fail if a component has died."""
        with contextlib.suppress(ChildProcessError):
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                for name, child in self.children.items():
                    if child.pid == pid:
                        raise Failure(f"{name} exited; see {self.logs / name}.log")

    def get(self, path):
        """Return the body of an API response, or None if there is none yet."""
        self.reap()
        headers = {"Authorization": f"Bearer {self.settings['token']}"}
        request = urllib.request.Request(f"https://{API_IP}{path}", headers=headers)
        try:
            with urllib.request.urlopen(request, context=self.tls, timeout=5) as response:
                return response.read()
        except OSError:
            return None

    def start_apiserver(self):
        self.start("kube-apiserver")
        wait_for("the API server", lambda: self.get("/readyz"))

    def node_is_ready(self):
        node = json.loads(self.get(f"/api/v1/nodes/{NODE}") or "{}")
        conditions = {c["type"]: c["status"] for c in node.get("status", {}).get("conditions", [])}
        return conditions.get("Ready") == "True" and not node["spec"].get("taints")

    def boot(self):
        prepare_namespaces(self.state, self.settings["cgroups"])
        relay(socket.socket(fileno=self.settings["api_fd"]), (API_IP, 443))
        self.start("etcd")
        self.start("containerd")
        self.start_apiserver()
        run("ctr", "--namespace=k8s.io", "images", "import", self.state / "image.tar")
        for name in ("kube-controller-manager", "kube-scheduler", "kubelet"):
            self.start(name)
        wait_for("the node", self.node_is_ready)
        for needed in ("serviceaccounts/default", "configmaps/kube-root-ca.crt"):  # by every pod
            wait_for(needed, functools.partial(self.get, f"/api/v1/namespaces/default/{needed}"))

    def handle(self, command, value=None):
        if command == "restart-apiserver":
            child = self.children.pop("kube-apiserver")
            child.kill()
            child.wait()
            time.sleep(value)
            self.start_apiserver()
        elif command == "signal-kubelet":
            self.children["kubelet"].send_signal(value)
        elif command == "expose" and value not in self.exposed:
            # On every address of the cluster's own network: containerd pulls over plain HTTP
            # only from localhost, and pods come by the node's address.
            listener = socket.create_server(("", value))
            relay(listener, ("127.0.0.1", value), self.settings["host_network_fd"])
            self.exposed.add(value)

    def main(self):
        control = socket.socket(fileno=self.settings["control_fd"])
        control.settimeout(0.2)
        self.boot()
        while True:
            self.reap()
            with contextlib.suppress(OSError), control.accept()[0] as client:
                try:
                    self.handle(*json.loads(client.makefile().readline()))
                    client.sendall(b"ok")
                except (OSError, ValueError, OverflowError) as error:
                    client.sendall(str(error).encode())
